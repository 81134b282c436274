//! Fuzz targets for the supervisor's messages to init, and for the command's suspended system calls.

use std::borrow::Cow;
use std::cell::RefCell;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use syscalls::Sysno;

use crate::message::Message;
use crate::plan::Plan;
use crate::seccomp_request::{Change, Request, decode};

/// The address at which the fuzzed command has its only mapping.
const BASE: u64 = 0x1000;
const FILE_BYTES: u64 = 1 << 20;

/// What init reads is what the supervisor wrote.
pub fn message(bytes: &[u8]) {
    let write =
        |message: &Message| postcard::to_allocvec(message).expect("a message is plain data");
    if let Ok(written) = postcard::from_bytes(bytes).as_ref().map(write) {
        assert_eq!(postcard::from_bytes(&written).as_ref().map(write), Ok(written));
    }
}

pub fn samples(plan: Plan) -> Vec<Vec<u8>> {
    let messages = [
        Message::Run(Box::new(Cow::Owned(plan))),
        Message::Signal { signal: 2, to_group: true },
        Message::Ended { status: 1, usage: Default::default() },
    ];
    messages.iter().flat_map(postcard::to_allocvec).collect()
}

/// Decodes a call whose number, six arguments and memory are `bytes`, and checks the request
/// against what the decoder read.
pub fn system_call(bytes: &[u8]) {
    let Some((registers, memory)) = bytes.split_at_checked(size_of::<[u64; 7]>()) else { return };
    let [number, args @ ..]: [u64; 7] =
        std::array::from_fn(|index| u64::from_ne_bytes(registers.as_chunks().0[index]));
    let reads = RefCell::new(Vec::new());
    let read = |address: u64, most: usize| {
        assert!(most <= libc::PATH_MAX as usize, "the command chose the size of an allocation");
        let pointers = args.iter().filter(|&&arg| arg == address).count();
        let earlier = reads.borrow().iter().filter(|&&(at, _)| at == address).count();
        assert!(earlier < pointers, "a pointer was read twice, or is no argument");
        let mapped = memory.get(address.wrapping_sub(BASE) as usize..).ok_or(Errno::EFAULT)?;
        let found = &mapped[..most.min(mapped.len())];
        reads.borrow_mut().push((address, found));
        Ok(found.to_vec())
    };
    let Ok(request) = decode(number as i64, args, Some(FILE_BYTES), &read) else { return };
    let last_read = reads.borrow().last().map(|&(_, found)| found);
    match request {
        // The kernel goes on with these calls, and would read any memory a second time.
        Request::Process(_) | Request::Group(_) | Request::JoinGroup(_) => {
            assert_eq!(last_read, None)
        }
        Request::Connect(_, None) => {}
        Request::Connect(_, Some(address)) => {
            let found = last_read.expect("an address comes from memory");
            assert!(found.len() as u64 <= args[2], "more was read than the caller passed");
            let (port, ip) = (address.port().to_be_bytes(), address.ip());
            let v4 = [&(libc::AF_INET as u16).to_ne_bytes()[..], &port, &ip.octets()].concat();
            let v6 = [(libc::AF_INET6 as u16).to_ne_bytes(), port].concat();
            assert!(
                found.starts_with(&v4)
                    || found.starts_with(&v6) && found[8..24] == ip.to_ipv6_mapped().octets()
            );
        }
        Request::Change(target, change) => {
            if let Change::Length(length) = change {
                assert!(length as u64 <= FILE_BYTES);
            }
            if let Some(path) = target.path {
                let found = last_read.expect("a path comes from memory");
                let whole =
                    std::ffi::CStr::from_bytes_until_nul(found).expect("a path ends in NUL");
                assert_eq!(path.as_os_str().as_bytes(), whole.to_bytes());
            }
        }
    }
}

/// One call of each shape. Every one decodes, so that mutations start from the accepting paths.
pub fn call_samples() -> Vec<Vec<u8>> {
    let v4 = [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 80, 127, 0, 0, 1], &[0; 8]].concat();
    let mapped = std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
    let v6 = [&(libc::AF_INET6 as u16).to_ne_bytes()[..], &[0, 80, 0, 0, 0, 0], &mapped, &[0; 4]]
        .concat();
    let times_and_path = [&[1; 32][..], b"file\0"].concat();
    let calls: [(Sysno, [u64; 6], &[u8]); 8] = [
        (Sysno::kill, [-7i64 as u64, 9, 0, 0, 0, 0], b""),
        (Sysno::setpgid, [0, 7, 0, 0, 0, 0], b""),
        (Sysno::connect, [3, BASE, 16, 0, 0, 0], &v4),
        (Sysno::connect, [3, BASE, 28, 0, 0, 0], &v6),
        (Sysno::fchmodat, [3, BASE, 0o600, 0, 0, 0], b"/proc/self/fd/3\0more"),
        (Sysno::fchownat, [3, BASE, 1, 1, libc::AT_EMPTY_PATH as u64, 0], b"\0"),
        (Sysno::truncate, [BASE, FILE_BYTES, 0, 0, 0, 0], b"a/../b\0"),
        (Sysno::utimensat, [3, BASE + 32, BASE, 0, 0, 0], &times_and_path),
    ];
    let encode = |(call, args, memory): (Sysno, [u64; 6], &[u8])| {
        let read = |address: u64, _| Ok(memory[(address - BASE) as usize..].to_vec());
        decode(call.id().into(), args, Some(FILE_BYTES), &read).expect("a sample is a valid call");
        let registers = [call.id() as u64].into_iter().chain(args).flat_map(u64::to_ne_bytes);
        registers.chain(memory.iter().copied()).collect()
    };
    calls.map(encode).into()
}
