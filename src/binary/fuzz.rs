//! A fuzz target for `#!` lines and ELF files.

use std::fs::File;
use std::io::Write;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::chain::{env_command, shebang};
use super::elf::Elf;

pub fn program(bytes: &[u8]) {
    if let Some((interpreter, argument)) = shebang(bytes) {
        let names = env_command(interpreter, argument).into_iter().chain([interpreter.into()]);
        assert!(names.into_iter().all(|name| !name.is_empty()
            && !name.as_encoded_bytes().iter().any(|byte| b"\0\n \t".contains(byte))));
    }
    let mut file =
        File::from(memfd_create("fuzz", MFdFlags::MFD_CLOEXEC).expect("there is memory"));
    file.write_all(bytes).expect("there is memory");
    assert!(
        Elf::read(file).is_none_or(|elf| bytes.starts_with(b"\x7fELF") && elf.search.len() <= 2)
    );
}

pub fn samples() -> Vec<Vec<u8>> {
    let index =
        [&b"DIRC\0\0\0\x04\0\0\0\x02"[..], &[1; 62], b"\0a/b\0", &[1; 62], b"\x01c\0"].concat();
    let texts = [
        "#!/usr/bin/env -S -u X A=b node --flag\n",
        "#! /bin/sh -e\r\n",
        "[core]\n\thooksPath = \"a\\\"b\" # c\n[includeIf \"x\"]\npath=a\\\nb\n",
    ];
    [crate::fuzz::texts(&texts), vec![index, std::fs::read("/bin/true").expect("it is there")]]
        .concat()
}
