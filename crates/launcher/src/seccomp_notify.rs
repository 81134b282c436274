//! Answers the calls that the second filter holds. Where a call has a pointer, the deputy reads it
//! once and makes the call itself, so that the command cannot change it after the check.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag, open, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getegid, geteuid, getpid, truncate};

use crate::error::Context;
use crate::message;
use crate::process_tree;
use crate::sys::{Notification, Response};
use syscalls::Sysno;

const HERE: u64 = AT_FDCWD as u64;
const NO_FOLLOWING: u64 = AT_SYMLINK_NOFOLLOW as u64;
/// They would name our own files. With each, its place in the caller's directory of /proc.
const OWN_NAMES: [(&str, &str); 6] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

/// Whether the command may change this open file, which has this path.
type IsWritable = Box<dyn Fn(&OwnedFd, &Path) -> bool + Send>;

pub struct Deputy {
    pub is_writable: IsWritable,
    /// Each address that the command may connect to, and where the other end is to go.
    pub entrances: Vec<(SocketAddrV4, UnixStream)>,
    /// The command's limit, which does not bind us.
    pub file_bytes: Option<u64>,
}

impl Deputy {
    pub fn serve(&self, listener: &OwnedFd) {
        let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        while poll(&mut ready, PollTimeout::NONE).is_err()
            || ready[0].revents() == Some(PollFlags::POLLIN)
        {
            if let Ok(question) = Notification::receive(listener) {
                let answer =
                    self.judge(&question).unwrap_or_else(|error| Response::Done(Err(error)));
                question.answer(answer);
            }
        }
    }

    fn judge(&self, asked: &Notification) -> nix::Result<Response> {
        let [a, b, c, d, e, _] = asked.args;
        let pid = |number: u64| Pid::from_raw(number as i32);
        let only_if = |is_ours: bool| is_ours.then_some(Response::Proceed).ok_or(Errno::ESRCH);
        let process_or_group = |number: u64| match number as i32 {
            ..=-2 => {
                only_if(process_tree::has_group(Pid::from_raw((number as i32).wrapping_neg())))
            }
            _ => only_if(process_tree::has(pid(number))),
        };
        let file = |directory, path, flags| self.writable_file(asked, directory, path, flags);
        let chmod = |file: Opened, mode: u64| {
            fs::set_permissions(&file.name, Permissions::from_mode(mode as u32)).errno()
        };
        // It owns its files already, and gets to give none away.
        let chown = |_: Opened, user: u64, group: u64| {
            let is_same = [u32::MAX, geteuid().as_raw()].contains(&(user as u32))
                && [u32::MAX, getegid().as_raw()].contains(&(group as u32));
            is_same.then_some(()).ok_or(Errno::EPERM)
        };
        Ok(Response::Done(match Sysno::new(asked.call as usize).map_or("", |call| call.name()) {
            "kill" => return process_or_group(a),
            "fcntl" => return process_or_group(c),
            "setpgid" => return only_if(pid(b) != getpid()),
            "setpriority" | "ioprio_set" => return only_if(process_tree::has(pid(b))),
            "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "pidfd_open"
            | "prlimit64" | "sched_setaffinity" | "sched_setattr" | "sched_setparam"
            | "sched_setscheduler" => {
                return only_if(process_tree::has(pid(a)));
            }
            "connect" => self.connect(asked, a as u32, b, c as usize),
            "chmod" => chmod(file(HERE, Some(a), 0)?, b),
            "fchmod" => chmod(file(a, None, 0)?, b),
            "fchmodat" => chmod(file(a, Some(b), 0)?, c),
            "chown" => chown(file(HERE, Some(a), 0)?, b, c),
            "lchown" => chown(file(HERE, Some(a), NO_FOLLOWING)?, b, c),
            "fchown" => chown(file(a, None, 0)?, b, c),
            "fchownat" => chown(file(a, Some(b), e)?, c, d),
            "truncate" if self.file_bytes.is_some_and(|most| b > most) => Err(Errno::EFBIG),
            "truncate" => truncate(&file(HERE, Some(a), 0)?.name, b as i64),
            "utimensat" => {
                let [accessed, modified] = times(asked, c)?;
                utimensat(
                    fcntl::AT_FDCWD,
                    &file(a, Some(b).filter(|&path| path != 0), d)?.name,
                    &accessed,
                    &modified,
                    UtimensatFlags::FollowSymlink,
                )
            }
            _ => Err(Errno::ENOSYS),
        }))
    }

    /// Finds the file as the caller would, and then asks where that very file is.
    fn writable_file(
        &self,
        asked: &Notification,
        directory: u64,
        path: Option<u64>,
        flags: u64,
    ) -> nix::Result<Opened> {
        let theirs = Path::new("/proc").join(asked.thread.to_string());
        let start = theirs.join(if directory as i32 == AT_FDCWD {
            "cwd".into()
        } else {
            format!("fd/{}", directory as i32)
        });
        let how = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let last = if flags & NO_FOLLOWING == 0 { how } else { how | OFlag::O_NOFOLLOW };
        let bytes =
            path.map(|address| read(asked, address, libc::PATH_MAX as usize)).transpose()?;
        let name = bytes.as_ref().map(|bytes| {
            memchr::memchr(0, bytes)
                .map(|end| Path::new(OsStr::from_bytes(&bytes[..end])))
                .ok_or(Errno::ENAMETOOLONG)
        });
        let file = match name
            .transpose()?
            .filter(|name| !name.as_os_str().is_empty() || flags & AT_EMPTY_PATH as u64 == 0)
        {
            None => open(&start, how, Mode::empty()).or(Err(Errno::EBADF)),
            Some(name) if name.is_absolute() => {
                let own = OWN_NAMES.iter().find_map(|(start, place)| {
                    Some(theirs.join(place).iter().chain(name.strip_prefix(start).ok()?).collect())
                });
                open::<PathBuf>(&own.unwrap_or(name.into()), last, Mode::empty())
            }
            Some(name) => openat(
                open(&start, how, Mode::empty()).or(Err(Errno::EBADF))?,
                name,
                last,
                Mode::empty(),
            ),
        }?;
        asked.is_open()?;
        let name = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let real = fs::read_link(&name).errno()?;
        (self.is_writable)(&file, &real).then_some(Opened { _file: file, name }).ok_or(Errno::EROFS)
    }

    /// Puts a socket that is connected to the supervisor in the place of the caller's.
    fn connect(
        &self,
        asked: &Notification,
        number: u32,
        address: u64,
        length: usize,
    ) -> nix::Result<()> {
        let wanted = parse_address(&read(asked, address, length.min(128))?);
        let (_, entrance) = self
            .entrances
            .iter()
            .find(|(own, _)| Some(*own) == wanted)
            .ok_or(Errno::ECONNREFUSED)?;
        let about = fs::read_to_string(format!("/proc/{}/fdinfo/{number}", asked.thread))
            .or(Err(Errno::EBADF))?;
        let flags = about
            .lines()
            .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok())
            .unwrap_or(0);
        let (theirs, ours) = connected_pair().errno()?;
        theirs
            .set_nonblocking(flags & libc::O_NONBLOCK != 0)
            .and(theirs.set_nodelay(true))
            .errno()?;
        asked.replace(number, theirs, flags & libc::O_CLOEXEC != 0)?;
        message::pass(entrance, &[0], &[ours.as_raw_fd()]).map(drop)
    }
}

struct Opened {
    _file: OwnedFd,
    /// It leads to that file, even if that is a link.
    name: PathBuf,
}

/// Up to `most` bytes of the caller's memory.
fn read(asked: &Notification, address: u64, most: usize) -> nix::Result<Vec<u8>> {
    let (memory, mut bytes) =
        (File::open(format!("/proc/{}/mem", asked.thread)).errno()?, vec![0; most]);
    asked.is_open()?;
    let length = memory.read_at(&mut bytes, address).or(Err(Errno::EFAULT))?;
    bytes.truncate(length);
    Ok(bytes)
}

fn times(asked: &Notification, address: u64) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    match read(asked, address, 32)?.as_chunks().0 {
        &[a, b, c, d] => Ok([[a, b], [c, d]]
            .map(|pair| pair.map(i64::from_ne_bytes))
            .map(|[whole, part]| TimeSpec::new(whole, part))),
        _ => Err(Errno::EFAULT),
    }
}

fn parse_address(bytes: &[u8]) -> Option<SocketAddrV4> {
    let (family, port) = (
        u16::from_ne_bytes(*bytes.first_chunk()?),
        u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?),
    );
    let address = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::from(*bytes.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?).to_ipv4_mapped()?,
        _ => return None,
    };
    Some(SocketAddrV4::new(address, port))
}

/// Of TCP, since programs set its options. Anyone else who connects in that moment is turned away.
pub fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let one = TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (other, peer) = listener.accept()?;
        if peer == one.local_addr()? {
            return Ok((one, other));
        }
    }
}
