//! Descriptors: passing, closing, and the `ioctl` and `fcntl` requests that we make.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use libc::{c_int, ioctl};
use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socket,
};

use super::{adopt, check};

const F_SETSIG: c_int = 10;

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
    inherited(fd).and_then(|copy| nix::unistd::close(fd).and(Ok(copy)))
}

/// Makes the inherited descriptor `fd` a copy of `file`.
pub fn replace_inherited(fd: RawFd, file: impl AsFd) -> nix::Result<()> {
    inherited(fd)?;
    // SAFETY: takes no pointer, and nothing in this process owns an inherited descriptor.
    check(unsafe { libc::dup2(file.as_fd().as_raw_fd(), fd) }).map(drop)
}

/// A copy whose number is `least` or more.
pub fn duplicate_from(file: impl AsFd, least: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe { adopt(libc::fcntl(file.as_fd().as_raw_fd(), libc::F_DUPFD_CLOEXEC, least)) }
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
        sigaction(Signal::SIGURG, &action).and(SigSet::from(Signal::SIGURG).thread_unblock())?;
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
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: `poll` gets one `pollfd`.
    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 }, 1, 0) == 1 }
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

pub fn unread_bytes(pipe: impl AsFd) -> nix::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one int.
    check(unsafe { ioctl(pipe.as_fd().as_raw_fd(), libc::FIONREAD, &mut count) })?;
    Ok(count as usize)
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
            taken => {
                taken.and(check(libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK))).and(Ok(false))
            }
        }
    }
}

pub fn open_slave(master: impl AsFd, flags: c_int) -> nix::Result<OwnedFd> {
    let flags = flags | libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe { adopt(ioctl(master.as_fd().as_raw_fd(), libc::TIOCGPTPEER, flags)) }
}

/// The device behind a terminal, also when it was opened as `/dev/tty`.
pub fn terminal_device(terminal: impl AsFd) -> nix::Result<u32> {
    let mut device = 0u32;
    // SAFETY: TIOCGDEV writes one int.
    check(unsafe { ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGDEV, &mut device) })
        .and(Ok(device))
}

/// Unlocks a new PTY, puts its master in packet mode, and makes its slave the controlling terminal
/// of this session.
pub fn take_slave(master: &OwnedFd) -> nix::Result<OwnedFd> {
    // SAFETY: the first two requests read one int, and the last takes no pointer.
    unsafe {
        check(ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &0))?;
        check(ioctl(master.as_raw_fd(), libc::TIOCPKT, &1))?;
        let slave = open_slave(master, 0)?;
        check(ioctl(slave.as_raw_fd(), libc::TIOCSCTTY, 0)).and(Ok(slave))
    }
}

pub fn copy_window_size(from: impl AsFd, to: impl AsFd) -> nix::Result<()> {
    let mut size = [0u16; 4];
    // SAFETY: `size` has the layout of `struct winsize`.
    unsafe {
        check(ioctl(from.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size))?;
        check(ioctl(to.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size)).map(drop)
    }
}

/// Sends a keyboard signal to the foreground job of a PTY.
pub fn signal_foreground(master: impl AsFd, signal: Signal) -> nix::Result<()> {
    // SAFETY: takes no pointer.
    check(unsafe { ioctl(master.as_fd().as_raw_fd(), libc::TIOCSIG, signal as c_int) }).map(drop)
}

/// Brings `lo` up or down.
pub fn set_loopback(up: bool) -> nix::Result<()> {
    let socket = any_socket()?;
    let flags = if up { libc::IFF_UP as i16 } else { 0 };
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    if !up {
        // Its route would outlast it, and a connection would wait for minutes.
        let inet = nix::sys::socket::socket(
            AddressFamily::Inet,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
        // SAFETY: `request` is a `struct ifreq` with a name and the address 0, which stands for none.
        check(unsafe { ioctl(inet.as_raw_fd(), libc::SIOCSIFADDR as _, &mut request) })?;
    }
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: `request` is a `struct ifreq` with a name and flags.
    check(unsafe { ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &mut request) }).map(drop)
}

/// That of this thread.
pub fn network_namespace() -> nix::Result<OwnedFd> {
    const SIOCGSKNS: u32 = 0x894c;
    let socket = any_socket()?;
    // SAFETY: takes no argument, and returns a new descriptor.
    unsafe { adopt(ioctl(socket.as_raw_fd(), SIOCGSKNS as _)) }
}

fn any_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
}

pub fn has_access_list(path: &Path) -> bool {
    let name = c"system.posix_acl_access".as_ptr();
    // SAFETY: both are C strings, and with a size of zero the kernel writes nothing.
    path.with_nix_path(|path| unsafe { libc::lgetxattr(path.as_ptr(), name, null_mut(), 0) } > 0)
        .unwrap_or(true)
}
