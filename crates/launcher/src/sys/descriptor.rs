//! Descriptors: passing, closing, and the `ioctl` and `fcntl` requests that we make.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use libc::{c_int, ioctl};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socket,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{tcgetwinsize, tcsetwinsize};

use super::{F_SETSIG, adopt, check};
use crate::error::Context;

/// Closes all but `keep`. Only for init, which never uses or drops what its parent owned.
pub fn close_all_except(mut keep: Vec<RawFd>) -> nix::Result<()> {
    assert!(super::process::is_init());
    keep.sort_unstable();
    let mut first = 0;
    for end in keep.into_iter().map(|fd| fd as u32).chain([u32::MAX]) {
        if first < end {
            // SAFETY: the owners of these descriptors are never used or dropped in this process.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}

/// Keeps what the caller left open from a program that we start.
pub fn close_on_exec_from(first: u32) -> nix::Result<()> {
    // SAFETY: takes no pointer, and closes nothing here.
    check(unsafe {
        libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    })
    .map(drop)
}

/// A copy of a descriptor that the caller left open for us. Ours are all close-on-exec.
pub fn inherited(fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer, and a closed descriptor is an error.
    if check(unsafe { libc::fcntl(fd, libc::F_GETFD) })? != 0 {
        return Err(Errno::EBADF);
    }
    // SAFETY: returns a new descriptor.
    unsafe { adopt(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3)) }
}

/// As `inherited`, for one that nothing else is to get.
pub fn take_inherited(fd: RawFd) -> nix::Result<OwnedFd> {
    let copy = inherited(fd)?;
    nix::unistd::close(fd)?;
    Ok(copy)
}

/// Makes the inherited descriptor `fd` a copy of `file`.
pub fn replace_inherited(fd: RawFd, file: impl AsFd) -> nix::Result<()> {
    inherited(fd)?;
    // SAFETY: takes no pointer, and nothing in this process owns an inherited descriptor.
    check(unsafe { libc::dup2(file.as_fd().as_raw_fd(), fd) }).map(drop)
}

/// A copy whose number is `least` or more.
pub fn duplicate_from(file: impl AsFd, least: RawFd) -> nix::Result<OwnedFd> {
    rustix::io::fcntl_dupfd_cloexec(file, least).errno()
}

/// Kills this process when the far end of `socket` hangs up, whatever it is doing then.
pub fn die_with_peer(socket: impl AsFd) -> nix::Result<()> {
    static WATCHED: AtomicI32 = AtomicI32::new(-1);
    // The signal for a write can come after we have read it, so the socket itself is asked.
    extern "C" fn look(_: c_int) {
        let (errno, fd) = (Errno::last_raw(), WATCHED.load(Relaxed));
        // SAFETY: both calls are safe in a handler, and `poll` gets one `pollfd`.
        unsafe {
            if libc::poll(&mut libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 }, 1, 0) == 1
            {
                libc::kill(libc::getpid(), libc::SIGKILL);
            }
        }
        Errno::set_raw(errno);
    }
    let fd = socket.as_fd().as_raw_fd();
    WATCHED.store(fd, Relaxed);
    let action = SigAction::new(SigHandler::Handler(look), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler touches only an atomic, and no other call takes a pointer. By default, as
    // after an exec, the signal is ignored.
    unsafe {
        sigaction(Signal::SIGURG, &action)?;
        SigSet::from(Signal::SIGURG).thread_unblock()?;
        check(libc::fcntl(fd, libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(fd, F_SETSIG, libc::SIGURG))?;
        check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
    }
}

/// Undoes `die_with_peer`, and returns a copy of `socket` to watch instead.
pub fn outlive_peer(socket: impl AsFd) -> std::io::Result<OwnedFd> {
    fcntl(&socket, FcntlArg::F_SETFL(OFlag::empty()))?;
    socket.as_fd().try_clone_to_owned()
}

/// Whether the far end of `socket` is closed, or shut down for writing.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

/// Receives bytes, and the descriptors that come with them.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> nix::Result<(usize, Vec<OwnedFd>)> {
    let (mut parts, mut space) = ([IoSliceMut::new(buffer)], nix::cmsg_space!([RawFd; 253]));
    let (fd, flags) = (socket.as_fd().as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(fd, &mut parts, Some(&mut space), flags)?;
    let passed = match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(passed)) => passed,
        _ => Vec::new(),
    };
    // SAFETY: the kernel has just made these descriptors for us.
    let passed = passed.into_iter().map(|fd| unsafe { adopt(fd) }).collect::<Result<_, _>>()?;
    Ok((message.bytes, passed))
}

/// Makes the write end of a pipe non-blocking, and has each read of the pipe send us SIGIO.
pub fn signal_reads(pipe: impl AsFd) -> nix::Result<()> {
    let fd = pipe.as_fd().as_raw_fd();
    // SAFETY: neither call takes a pointer.
    unsafe {
        check(libc::fcntl(fd, libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC | libc::O_NONBLOCK)).map(drop)
    }
}

/// Whether any process has `file` open or mapped for writing. Only its owner may ask.
pub fn has_writer(file: impl AsFd) -> nix::Result<bool> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: no call takes a pointer. A writer that breaks the lease sends an ignored signal.
    unsafe {
        check(libc::fcntl(fd, F_SETSIG, libc::SIGURG))?;
        match check(libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK)) {
            Err(Errno::EAGAIN) => Ok(true),
            Err(error) => Err(error),
            Ok(_) => {
                check(libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK))?;
                Ok(false)
            }
        }
    }
}

pub fn open_slave(master: impl AsFd, flags: c_int) -> nix::Result<OwnedFd> {
    let always = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    ioctl_tiocgptpeer(master, always | OpenptFlags::from_bits_retain(flags as u32)).errno()
}

/// The device behind a terminal, also when it was opened as `/dev/tty`.
pub fn terminal_device(terminal: impl AsFd) -> nix::Result<u32> {
    let mut device = 0u32;
    // SAFETY: TIOCGDEV writes one int.
    check(unsafe { ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGDEV, &mut device) })?;
    Ok(device)
}

/// Unlocks a new PTY, puts its master in packet mode, and makes its slave the controlling terminal
/// of this session.
pub fn take_slave(master: &OwnedFd) -> nix::Result<OwnedFd> {
    unlockpt(master).errno()?;
    // SAFETY: TIOCPKT reads one int.
    check(unsafe { ioctl(master.as_raw_fd(), libc::TIOCPKT, &1) })?;
    let slave = open_slave(master, 0)?;
    rustix::process::ioctl_tiocsctty(&slave).errno()?;
    Ok(slave)
}

pub fn copy_window_size(from: impl AsFd, to: impl AsFd) -> nix::Result<()> {
    tcsetwinsize(to, tcgetwinsize(from).errno()?).errno()
}

/// Sends a keyboard signal to the foreground job of a PTY.
pub fn signal_foreground(master: impl AsFd, signal: Signal) -> nix::Result<()> {
    // SAFETY: takes no pointer.
    check(unsafe { ioctl(master.as_fd().as_raw_fd(), libc::TIOCSIG, signal as c_int) }).map(drop)
}

/// Brings `lo` up or down.
pub fn set_loopback(up: bool) -> nix::Result<()> {
    let socket = any_socket()?;
    // SAFETY: `struct ifreq` is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    if !up {
        // The address is removed first. Its route would remain, and a connection would wait for minutes.
        let inet = nix::sys::socket::socket(
            AddressFamily::Inet,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        request.ifr_ifru.ifru_addr =
            libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
        // SAFETY: `request` has a name and the address 0, which stands for none.
        check(unsafe { ioctl(inet.as_raw_fd(), libc::SIOCSIFADDR as _, &mut request) })?;
    }
    request.ifr_ifru.ifru_flags = if up { libc::IFF_UP as i16 } else { 0 };
    // SAFETY: `request` has a name and flags.
    check(unsafe { ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &mut request) }).map(drop)
}

/// Opens the network namespace of the calling thread, without the help of /proc.
pub fn network_namespace() -> nix::Result<OwnedFd> {
    let socket = any_socket()?;
    // SAFETY: takes no argument, and returns a new descriptor.
    unsafe { adopt(ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _)) }
}

fn any_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
}

pub fn has_access_list(path: &Path) -> bool {
    // With an empty buffer, the call returns the size of the attribute.
    rustix::fs::lgetxattr(path, c"system.posix_acl_access", &mut [0u8; 0])
        .is_ok_and(|size| size > 0)
}
