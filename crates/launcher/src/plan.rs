//! The Plan: everything that the launcher enforces, resolved against this host, as plain data.

use std::ffi::OsString;
use std::fs::Metadata;
use std::net::SocketAddrV4;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const HOSTNAME: &str = "sandbox";
/// The mode of a directory that can be passed through, and neither listed nor changed.
pub const SEARCH_ONLY: u32 = 0o111;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The sandbox's whole file tree, each parent before its children.
    pub nodes: Vec<Node>,
    /// Host directories that the command must not rename or remove.
    pub held: Vec<Node>,
    pub overlays: Overlays,
    #[serde(with = "path_bytes")]
    pub program: PathBuf,
    /// The command's argv. If it is empty, the sandbox is staged, and the program and its argv
    /// follow in `Message::Command`.
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    #[serde(with = "path_bytes")]
    pub cwd: PathBuf,
    /// Landlock lets the root be listed, and so every directory of the sandbox's own whose mode
    /// allows it. If this is false, only each `Kind::Directory` can be listed.
    pub lists_root: bool,
    pub keep_fds: KeptFds,
    pub loopback: bool,
    /// TCP sockets to listen on inside, and hand to the supervisor.
    pub listen: Vec<SocketAddrV4>,
    /// A directory inside that the supervisor gets too, after the sockets, and can read afterwards.
    pub shared: Option<String>,
    /// Private directories that the supervisor gets last, to see what the command leaves in them.
    pub inspected: Vec<OsString>,
    pub landlock_abi: u8,
    pub filter: Vec<Instruction>,
    pub limits: Limits,
    pub cgroup: Option<Cgroup>,
    pub landlock_only: Option<LandlockOnly>,
}

/// The overlay file systems from which a workspace's nodes come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overlays {
    pub mounts: Vec<Overlay>,
    /// Sends the supervisor the calls that overlayfs or a mount point would make fail.
    pub filter: Vec<Instruction>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    pub lower: OsString,
    pub upper: OsString,
    pub work: OsString,
    /// The mount point. A node whose source is beneath it has no stamp to check, because its file
    /// does not exist before init mounts the overlay.
    pub merged: OsString,
}

/// The descriptors of `--keep-fd`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptFds {
    pub handovers: Vec<(RawFd, Handover)>,
    /// If the command inherits a file of the host's, this filter sends changes of metadata to init.
    pub metadata_filter: Option<Vec<Instruction>>,
}

/// What the command gets under the number of a kept descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Handover {
    /// The caller's own open file, with its offset and its locks.
    Inherit,
    /// What it gets for this standard stream, or for this earlier kept descriptor.
    Duplicate(RawFd),
    /// The read end of a pipe that the supervisor fills.
    RelayInput,
    /// The write end of a pipe that the supervisor drains.
    RelayOutput,
    /// One end of a socket pair that the supervisor joins to the caller's socket.
    RelaySocket,
}

/// For `--isolation landlock`. The nodes are then the host's paths to grant, and what to make.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LandlockOnly {
    /// The first node, which contains all that is made, and is removed afterwards.
    pub scratch: OsString,
    /// The seccomp-notify filter, which is installed as well as the policy's filter.
    pub filter: Vec<Instruction>,
}

/// The limits on all the processes together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    /// The delegated cgroup under which the run's cgroup is made.
    pub base: OsString,
    /// The supervisor is in the delegated cgroup, and must first move to a child of it.
    pub is_own: bool,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub processes: Option<u64>,
}

impl Cgroup {
    pub fn controllers(&self) -> impl Iterator<Item = &'static str> + use<> {
        [
            self.memory_bytes.and(Some("memory")),
            self.cpus.and(Some("cpu")),
            self.processes.and(Some("pids")),
        ]
        .into_iter()
        .flatten()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    /// The path is absolute, and leads through no symbolic link.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub kind: Kind,
    /// The path is in a file system of the sandbox's own, where it has to be created. Otherwise it
    /// exists already and is only mounted over.
    pub create: bool,
    /// For `Bind`, the host's path if that is another, as for a copy that stands in for the original.
    pub source: Option<OsString>,
}

impl Node {
    pub fn on_host(&self) -> &Path {
        self.source.as_ref().map_or(&self.path, Path::new)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// A directory of the sandbox's own.
    Directory,
    /// A directory on the way to other nodes. It lacks most of what the host's has, so it is
    /// `SEARCH_ONLY`.
    Parent,
    /// A `Parent` inside a private directory, where it takes a mount to be read-only.
    ParentMount,
    /// A `Parent` with the host's mode, in a Plan where Landlock keeps it from being listed.
    Unlisted(u32),
    /// An entry of a `Parent` that the host has and the policy does not grant. It has mode 0, so
    /// that a program gets EACCES and does not take the file for absent.
    Ungranted(Mask),
    Link(#[serde(with = "path_bytes")] PathBuf),
    /// A second mount of another node, with all that is beneath it. `find`, `tar` and `rm -r`
    /// would not follow a link.
    View {
        #[serde(with = "path_bytes")]
        of: PathBuf,
        directory: bool,
    },
    /// A file that exists only in the sandbox.
    File(Vec<u8>),
    /// A read-only directory of executable files, each with its name and contents.
    Scripts(Vec<(OsString, Vec<u8>)>),
    /// The host's file or tree of the same name.
    Bind(Bind),
    /// An empty, writable, size-limited file system.
    Tmpfs {
        execute: bool,
    },
    Proc {
        writable: bool,
    },
    /// The sandbox's own pseudo-terminals.
    Devpts,
    /// The command's own cgroup, read-only, where runtimes look for their limits.
    Cgroup,
    /// A mount with mode 0 over a denied path.
    Mask(Mask),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    /// What the path named when the Plan was made. Anything else there is a refusal.
    pub stamp: Stamp,
    /// The contents must be unchanged too.
    pub pinned: bool,
    pub directory: bool,
    /// Device files can be opened.
    pub devices: bool,
    pub write: bool,
    /// Sockets of the host can be connected to.
    pub connect: bool,
    pub execute: Execute,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Execute {
    No,
    /// Can be mapped as a library, but not started.
    Load,
    Run,
}

/// The type of a file that cannot be opened.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mask {
    Directory,
    File,
}

impl Mask {
    pub fn of(is_directory: bool) -> Self {
        if is_directory { Self::Directory } else { Self::File }
    }
}

/// Names a file, and changes when its contents do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub id: (u64, u64),
    pub size: u64,
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self {
            id: (file.dev(), file.ino()),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

/// One classic BPF instruction, laid out as the kernel's `sock_filter`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub stdout_bytes: Option<u64>,
    pub stderr_bytes: Option<u64>,
    pub cpu_seconds: Option<u64>,
    pub file_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub processes: Option<u64>,
    /// The size limit of each private file system.
    pub private_bytes: u64,
}

/// Serde's own form of a path refuses names that are not UTF-8.
mod path_bytes {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}
