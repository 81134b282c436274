//! Decides how the command gets each descriptor of `--keep-fd`, so that it can do no more with one
//! than its open mode says.

use std::fs::{self, File, Metadata};
use std::io::{self, stderr, stdin, stdout};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockType, SockaddrStorage, getpeername, getsockopt, sockopt};

use super::{Error, Isolation, Tree};
use crate::policy::Policy;
use crate::policy::syscalls::{self, Arch};
use launcher::plan::{Handover, KeptFds};
use launcher::sys;

/// The major number of /dev/null and its relatives.
const MEM_MAJOR: u32 = 1;
/// Their minor numbers: null, zero, full, random and urandom.
const PLAIN_MINORS: [u32; 5] = [3, 5, 7, 8, 9];

pub(super) fn plan(
    fds: &[RawFd],
    policy: &Policy,
    tree: &Tree,
    isolation: Isolation,
    landlock_abi: u8,
) -> Result<KeptFds, Error> {
    let mut kept = KeptFds::default();
    if fds.is_empty() {
        return Ok(kept);
    }
    let mut all: Vec<Descriptor> = Vec::new();
    for (fd, stream) in [(1, stdout().as_fd()), (2, stderr().as_fd()), (0, stdin().as_fd())] {
        all.extend(stream.try_clone_to_owned().and_then(|file| Descriptor::new(fd, file)));
    }
    for &fd in fds {
        let refuse = |problem| Error::KeptDescriptor { fd, problem };
        if fd < 3 {
            return Err(refuse(
                "is a standard stream, which the command has anyway; leave the flag out",
            ));
        }
        if all.iter().all(|known| known.fd != fd) {
            let file = sys::inherited(fd).or(Err(refuse("is not open; open it in the caller")))?;
            let found = Descriptor::new(fd, file);
            all.push(found.or(Err(refuse("cannot be looked up in /proc; mount /proc")))?);
        }
    }

    let mut has_host_file = false;
    for (index, descriptor) in all.iter().enumerate().filter(|(_, found)| found.fd > 2) {
        let handover = descriptor
            .handover(&all[..index], &all, policy, tree)
            .map_err(|problem| Error::KeptDescriptor { fd: descriptor.fd, problem })?;
        has_host_file |= handover == Handover::Inherit && descriptor.path.is_absolute();
        kept.handovers.push((descriptor.fd, handover));
    }
    // Without namespaces, every run has a filter that does the same.
    if has_host_file && isolation == Isolation::Full {
        let table = syscalls::landlock_only::metadata_table(landlock_abi, Arch::NATIVE);
        kept.metadata_filter = Some(syscalls::compile(&table));
    }
    Ok(kept)
}

struct Descriptor {
    fd: RawFd,
    file: File,
    metadata: Metadata,
    flags: OFlag,
    /// As /proc shows it. What is on no file system has a relative name, such as `pipe:[123]`.
    path: PathBuf,
    /// The device number, if this is a terminal.
    terminal: Option<u32>,
}

impl Descriptor {
    fn new(fd: RawFd, file: OwnedFd) -> io::Result<Self> {
        let file = File::from(file);
        let metadata = file.metadata()?;
        let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let is_device = metadata.file_type().is_char_device();
        let terminal = is_device.then(|| sys::terminal_device(&file).ok()).flatten();
        Ok(Self { fd, file, metadata, flags, path, terminal })
    }

    fn reads(&self) -> bool {
        self.flags & OFlag::O_ACCMODE != OFlag::O_WRONLY
    }

    fn writes(&self) -> bool {
        self.flags & OFlag::O_ACCMODE != OFlag::O_RDONLY
    }

    fn is_same_file(&self, other: &Self) -> bool {
        let id = |of: &Self| (of.metadata.dev(), of.metadata.ino());
        if self.terminal.is_some() {
            self.terminal == other.terminal
        } else {
            id(self) == id(other)
        }
    }

    /// `earlier` are the standard streams and the kept descriptors before this one. An error is
    /// the reason for refusing it.
    fn handover(
        &self,
        earlier: &[Self],
        all: &[Self],
        policy: &Policy,
        tree: &Tree,
    ) -> Result<Handover, &'static str> {
        let kind = self.metadata.file_type();
        if kind.is_dir() || self.flags.contains(OFlag::O_PATH) {
            return Err("leads into the host's tree, past every mount; grant the path instead");
        }
        let twins: Vec<_> = earlier.iter().filter(|other| self.is_same_file(other)).collect();
        let same_mode = twins
            .iter()
            .find(|twin| (twin.reads(), twin.writes()) == (self.reads(), self.writes()));

        if self.terminal.is_some() {
            return twins.first().map(|twin| Handover::Duplicate(twin.fd)).ok_or(
                "is a terminal that no standard stream is on; make it a standard stream, or keep a pipe",
            );
        }
        if kind.is_socket() {
            return self.socket_handover(&twins);
        }
        // Two ways to one destination would put the output out of order.
        if let Some(output) = same_mode.filter(|twin| matches!(twin.fd, 1 | 2) && !self.reads()) {
            return Ok(Handover::Duplicate(output.fd));
        }
        let name = self.path.to_string_lossy();
        // Landlock does not govern these two, so /proc/self/fd reopens them in any mode.
        let (is_pipe, is_memfd) = (name.starts_with("pipe:"), name.starts_with("/memfd:"));
        if is_pipe || is_memfd {
            let ends = || all.iter().filter(|other| other.fd > 2 && self.is_same_file(other));
            return match same_mode {
                _ if is_memfd && self.writes() && policy.execute.is_some() => Err(
                    "is a memory file, which could be run in spite of the execution limit; keep a file or a pipe",
                ),
                // Both ends are kept, as for make's jobserver, so reopening gains nothing.
                _ if ends().any(Self::reads) && ends().any(Self::writes) => Ok(Handover::Inherit),
                Some(twin) if is_pipe => Ok(Handover::Duplicate(twin.fd)),
                _ if self.reads() => Ok(Handover::RelayInput),
                _ => Ok(Handover::RelayOutput),
            };
        }
        if matches!(&*name, "anon_inode:[eventfd]" | "anon_inode:[timerfd]") {
            return Ok(Handover::Inherit);
        }
        if self.path.is_relative() {
            return Err(
                "is a handle on a process, a namespace or another object of the host's; keep a file, a pipe or a connected socket",
            );
        }
        let device = self.metadata.rdev();
        let is_plain =
            libc::major(device) == MEM_MAJOR && PLAIN_MINORS.contains(&libc::minor(device));
        if kind.is_block_device() || kind.is_char_device() && !is_plain {
            return Err(
                "is a device, whose requests no open mode limits; grant it by its path instead",
            );
        }
        if self.reopens_past_a_mount(tree) {
            return Err(
                "is a denied or read-only file beneath a wider grant, which would let /dev/fd reopen it; pass it as a standard stream or through a pipe",
            );
        }
        Ok(Handover::Inherit)
    }

    /// A socket stays in the network that it was made in, where its holder can connect it anew. So
    /// the command gets only the bytes of a stream.
    fn socket_handover(&self, twins: &[&Self]) -> Result<Handover, &'static str> {
        if getsockopt(&self.file, sockopt::AcceptConn) == Ok(true) {
            return Err(
                "is a listening socket of the host's network; accept in the caller, and keep the connection",
            );
        }
        let is_stream = getsockopt(&self.file, sockopt::SockType) == Ok(SockType::Stream);
        if !is_stream || getpeername::<SockaddrStorage>(self.file.as_raw_fd()).is_err() {
            return Err(
                "is a socket that could reach other addresses of the host; keep a connected stream socket, or use --allow-host or --forward-port",
            );
        }
        let is_on = |streams: &[RawFd]| twins.iter().any(|twin| streams.contains(&twin.fd));
        if is_on(&[0]) && is_on(&[1, 2]) {
            return Err(
                "is the socket of both standard input and output; use those, and leave the flag out",
            );
        }
        Ok(twins.first().map_or(Handover::RelaySocket, |twin| Handover::Duplicate(twin.fd)))
    }

    /// Reopening goes through the host's mount, so only Landlock judges it. Landlock gives a file
    /// the rights of every granted directory above it, whatever is mounted over the file inside.
    fn reopens_past_a_mount(&self, tree: &Tree) -> bool {
        let shown = tree.host(&self.path);
        let may_read = self.reads() || shown.is_some();
        let may_write = self.writes() || shown.is_some_and(|host| host.write);
        let mut grants = self.path.ancestors().skip(1).filter_map(|above| tree.host(above));
        grants.any(|grant| !may_read || grant.write && !may_write)
    }
}
