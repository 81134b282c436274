//! Links `safe-cli` statically, which saves the dynamic loader's share of every launch.
//!
//! `-C target-feature=+crt-static` would need a cargo config file, and `cargo install --git` reads
//! none. So the binary alone is linked with a search directory in which the shared libraries that
//! std names are linker scripts for their static twins.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SHARED: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if env::var("CARGO_CFG_TARGET_ENV").as_deref() != Ok("gnu") || features.contains("crt-static") {
        return;
    }
    if !has_static_glibc() {
        println!("cargo::warning=no static glibc (libc.a), so safe-cli will launch more slowly");
        return;
    }
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in SHARED {
        let script = "GROUP(-l:libc.a -l:libm.a -l:libgcc_eh.a -l:libgcc.a)\n";
        fs::write(directory.join(format!("lib{name}.so")), script).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
}

fn has_static_glibc() -> bool {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    Command::new(linker)
        .arg("-print-file-name=libc.a")
        .output()
        .is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute())
}
