//! The seccomp-notify handler, which decides the calls that a filter cannot decide from registers.
//!
//! It is a thread of init, with no capability, but outside Landlock and seccomp. Where a call has a
//! pointer, the handler makes the call itself, because the kernel would read that memory again.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag, open, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::unistd::{getegid, geteuid, getpid, truncate};

use crate::error::Context;
use crate::message;
use crate::process_tree;
use crate::seccomp_request::{self, Change, Request, Target};
use crate::sys::{Notification, Response};

/// These paths would name the handler's own files. Each is paired with the path that the caller
/// means, relative to its directory in /proc.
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

pub struct NotifyHandler {
    pub is_writable: IsWritable,
    /// Each address that the command may connect to, and the socket that takes such
    /// connections to the supervisor.
    pub endpoints: Vec<(SocketAddrV4, UnixStream)>,
    /// The command's RLIMIT_FSIZE.
    pub file_bytes: Option<u64>,
}

impl NotifyHandler {
    /// Answers notifications until no process uses the filter any more.
    pub fn serve(&self, listener: &OwnedFd) {
        let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        while poll(&mut ready, PollTimeout::NONE).is_err()
            || ready[0].revents() == Some(PollFlags::POLLIN)
        {
            if let Ok(call) = Notification::receive(listener) {
                let response =
                    self.decide(&call).unwrap_or_else(|error| Response::Done(Err(error)));
                call.answer(response);
            }
        }
    }

    fn decide(&self, call: &Notification) -> nix::Result<Response> {
        let read = |address, most| read_memory(call, address, most);
        let is_in_sandbox =
            match seccomp_request::decode(call.call, call.args, self.file_bytes, &read)? {
                Request::Process(pid) => process_tree::has(pid),
                Request::Group(group) => process_tree::has_group(group),
                // A member of init's group could signal init.
                Request::JoinGroup(group) => group != getpid(),
                Request::Connect(fd, address) => {
                    return Ok(Response::Done(self.connect(call, fd, address)));
                }
                Request::Change(target, change) => {
                    return Ok(Response::Done(self.change(call, &target, change)));
                }
            };
        if is_in_sandbox { Ok(Response::Proceed) } else { Err(Errno::ESRCH) }
    }

    /// Opens the file once, checks where that very file is, and changes it through the descriptor.
    fn change(&self, call: &Notification, target: &Target, change: Change) -> nix::Result<()> {
        let file = open_as_caller(call, target)?;
        // This magic link leads to the opened file, even if that is a symbolic link.
        let link = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if !(self.is_writable)(&file, &fs::read_link(&link).errno()?) {
            return Err(Errno::EROFS);
        }
        match change {
            Change::Mode(mode) => fs::set_permissions(&link, Permissions::from_mode(mode)).errno(),
            // The command owns its files already, and may give none away. An id of -1 changes nothing.
            Change::Owner { uid, gid } => {
                let is_same = [u32::MAX, geteuid().as_raw()].contains(&uid)
                    && [u32::MAX, getegid().as_raw()].contains(&gid);
                if is_same { Ok(()) } else { Err(Errno::EPERM) }
            }
            Change::Length(length) => truncate(&link, length),
            Change::Times([atime, mtime]) => {
                utimensat(fcntl::AT_FDCWD, &link, &atime, &mtime, UtimensatFlags::FollowSymlink)
            }
        }
    }

    /// Puts a socket that is connected to the supervisor in the place of the caller's.
    fn connect(
        &self,
        call: &Notification,
        number: u32,
        wanted: Option<SocketAddrV4>,
    ) -> nix::Result<()> {
        let (_, supervisor) = self
            .endpoints
            .iter()
            .find(|(own, _)| Some(*own) == wanted)
            .ok_or(Errno::ECONNREFUSED)?;
        let fdinfo = fs::read_to_string(format!("/proc/{}/fdinfo/{number}", call.thread))
            .or(Err(Errno::EBADF))?;
        let flags = fdinfo
            .lines()
            .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok())
            .unwrap_or(0);
        let (theirs, ours) = connected_pair().errno()?;
        theirs.set_nonblocking(flags & libc::O_NONBLOCK != 0).errno()?;
        theirs.set_nodelay(true).errno()?;
        call.replace(number, theirs, flags & libc::O_CLOEXEC != 0)?;
        message::pass(supervisor, &[0], &[ours.as_raw_fd()]).map(drop)
    }
}

/// Opens `target` with O_PATH, starting from the caller's directory and descriptors.
fn open_as_caller(call: &Notification, target: &Target) -> nix::Result<OwnedFd> {
    let proc = Path::new("/proc").join(call.thread.to_string());
    let start = match target.dirfd {
        libc::AT_FDCWD => proc.join("cwd"),
        fd => proc.join(format!("fd/{fd}")),
    };
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let open_start = || open(&start, flags, Mode::empty()).or(Err(Errno::EBADF));
    let flags = if target.follow { flags } else { flags | OFlag::O_NOFOLLOW };
    let file = match &target.path {
        None => open_start()?,
        Some(path) if path.is_absolute() => {
            let callers: Option<PathBuf> = OWN_NAMES.iter().find_map(|(prefix, place)| {
                Some(proc.join(place).iter().chain(path.strip_prefix(prefix).ok()?).collect())
            });
            open(callers.as_ref().unwrap_or(path), flags, Mode::empty())?
        }
        Some(path) => openat(open_start()?, path, flags, Mode::empty())?,
    };
    // If the caller has died, its id in /proc may have been another process's.
    call.is_open()?;
    Ok(file)
}

/// Reads up to `most` bytes of the caller's memory.
fn read_memory(call: &Notification, address: u64, most: usize) -> nix::Result<Vec<u8>> {
    let memory = File::open(format!("/proc/{}/mem", call.thread)).errno()?;
    // If the caller has died, its id in /proc may have been another process's.
    call.is_open()?;
    let mut bytes = vec![0; most];
    let length = memory.read_at(&mut bytes, address).or(Err(Errno::EFAULT))?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Makes a pair of TCP sockets, because programs set TCP options on what they connect. Anyone else
/// who connects to the port in that moment is turned away.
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
