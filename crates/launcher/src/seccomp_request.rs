//! Decodes a suspended system call from its arguments and the caller's memory, which are hostile.
//!
//! This runs on the handler's thread in init, with no capability, and makes no system call itself.
//! Each pointer is read once, so the command cannot change what it points to after the check.

use std::ffi::OsStr;
use std::mem::offset_of;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libc::{sockaddr_in, sockaddr_in6};
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use syscalls::Sysno;

const AT_FDCWD: u64 = libc::AT_FDCWD as u64;
const AT_EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;
const AT_SYMLINK_NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;

/// Reads the caller's memory at an address, up to a length. It stops early where a mapping ends.
pub type ReadMemory<'a> = &'a dyn Fn(u64, usize) -> nix::Result<Vec<u8>>;

#[derive(Debug, PartialEq)]
pub enum Request {
    /// The call acts on this process or thread.
    Process(Pid),
    /// The call signals this process group.
    Group(Pid),
    /// The call moves a process into this group.
    JoinGroup(Pid),
    /// The call connects a descriptor. The address is `None` unless it is one of IPv4.
    Connect(u32, Option<SocketAddrV4>),
    Change(Target, Change),
}

/// A file, as the `*at` calls name one.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub dirfd: i32,
    /// With no path, the file is `dirfd` itself.
    pub path: Option<PathBuf>,
    pub follow: bool,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Mode(u32),
    Owner { uid: u32, gid: u32 },
    Length(i64),
    Times([TimeSpec; 2]),
}

/// `file_bytes` is the command's RLIMIT_FSIZE, which the kernel does not apply to the handler.
pub fn decode(
    number: i64,
    args: [u64; 6],
    file_bytes: Option<u64>,
    read: ReadMemory,
) -> nix::Result<Request> {
    let [a, b, c, d, e, _] = args;
    // The kernel ignores the upper half of a register that holds an int, so the casts must too.
    let pid = |number: u64| Pid::from_raw(number as i32);
    let process_or_group = |number: u64| match number as i32 {
        group @ ..=-2 => Request::Group(Pid::from_raw(group.wrapping_neg())),
        _ => Request::Process(pid(number)),
    };
    let change = |dirfd, path, flags, change| {
        target(dirfd, path, flags, read).map(|target| Request::Change(target, change))
    };
    let mode = |mode: u64| Change::Mode(mode as u32);
    let owner = |uid: u64, gid: u64| Change::Owner { uid: uid as u32, gid: gid as u32 };
    match Sysno::new(number as usize).map_or("", |call| call.name()) {
        "kill" => Ok(process_or_group(a)),
        "fcntl" => Ok(process_or_group(c)),
        "setpgid" => Ok(Request::JoinGroup(pid(b))),
        "setpriority" | "ioprio_set" => Ok(Request::Process(pid(b))),
        "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "pidfd_open"
        | "prlimit64" | "sched_setaffinity" | "sched_setattr" | "sched_setparam"
        | "sched_setscheduler" => Ok(Request::Process(pid(a))),
        "connect" => {
            let bytes = read(b, (c as usize).min(size_of::<libc::sockaddr_storage>()))?;
            Ok(Request::Connect(a as u32, parse_address(&bytes)))
        }
        "chmod" => change(AT_FDCWD, Some(a), 0, mode(b)),
        "fchmod" => change(a, None, 0, mode(b)),
        "fchmodat" => change(a, Some(b), 0, mode(c)),
        "chown" => change(AT_FDCWD, Some(a), 0, owner(b, c)),
        "lchown" => change(AT_FDCWD, Some(a), AT_SYMLINK_NOFOLLOW, owner(b, c)),
        "fchown" => change(a, None, 0, owner(b, c)),
        "fchownat" => change(a, Some(b), e, owner(c, d)),
        "truncate" if file_bytes.is_some_and(|most| b > most) => Err(Errno::EFBIG),
        "truncate" => change(AT_FDCWD, Some(a), 0, Change::Length(b as i64)),
        "utimensat" => change(a, (b != 0).then_some(b), d, Change::Times(times(c, read)?)),
        _ => Err(Errno::ENOSYS),
    }
}

fn target(dirfd: u64, address: Option<u64>, flags: u64, read: ReadMemory) -> nix::Result<Target> {
    let mut path = None;
    if let Some(address) = address {
        let bytes = read(address, libc::PATH_MAX as usize)?;
        let length = memchr::memchr(0, &bytes).ok_or(Errno::ENAMETOOLONG)?;
        if length > 0 || flags & AT_EMPTY_PATH == 0 {
            path = Some(OsStr::from_bytes(&bytes[..length]).into());
        }
    }
    Ok(Target { dirfd: dirfd as i32, path, follow: flags & AT_SYMLINK_NOFOLLOW == 0 })
}

fn times(address: u64, read: ReadMemory) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let time = |sec, nsec| TimeSpec::new(i64::from_ne_bytes(sec), i64::from_ne_bytes(nsec));
    match read(address, size_of::<[libc::timespec; 2]>())?.as_chunks().0 {
        &[a, b, c, d] => Ok([time(a, b), time(c, d)]),
        _ => Err(Errno::EFAULT),
    }
}

fn parse_address(bytes: &[u8]) -> Option<SocketAddrV4> {
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    // The family and the port have the same offsets in `sockaddr_in6`.
    let family = u16::from_ne_bytes(field(bytes, offset_of!(sockaddr_in, sin_family))?);
    let port = u16::from_be_bytes(field(bytes, offset_of!(sockaddr_in, sin_port))?);
    let address = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::from(field::<4>(bytes, offset_of!(sockaddr_in, sin_addr))?),
        libc::AF_INET6 => Ipv6Addr::from(field::<16>(bytes, offset_of!(sockaddr_in6, sin6_addr))?)
            .to_ipv4_mapped()?,
        _ => return None,
    };
    Some(SocketAddrV4::new(address, port))
}
