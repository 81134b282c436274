//! Runs the target that `FUZZ_TARGET` names, after writing its samples to `FUZZ_CORPUS`.
#![no_main]

use std::sync::LazyLock;

use safe_cli_runner::fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("set FUZZ_TARGET");
    TARGETS.into_iter().find(|target| target.name == name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(init: {
    let corpus = std::env::var("FUZZ_CORPUS").expect("set FUZZ_CORPUS");
    for (index, sample) in (CHOSEN.samples)().iter().enumerate() {
        std::fs::write(format!("{corpus}/sample-{index}"), sample).expect("it is writable");
    }
}, |bytes: &[u8]| (CHOSEN.run)(bytes));
