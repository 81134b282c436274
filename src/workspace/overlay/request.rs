//! Reads a notified call's arguments, and finds its files as the calling thread would.

use std::ffi::{OsStr, OsString};
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{
    AtFlags, OFlag, OpenHow, RenameFlags, ResolveFlag, open, openat2, readlink, readlinkat,
};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, UnlinkatFlags};
use rustix::fs::{StatxFlags, statx};

use super::proc_path;
use crate::policy::syscalls::Arch;
use launcher::sys::Notification;

const DIRECTORY: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);
const MAX_SYMLINKS: usize = 40;

pub enum Request {
    Rename {
        old: Argument,
        new: Argument,
        flags: RenameFlags,
    },
    Link {
        old: Argument,
        new: Argument,
        follows: bool,
    },
    Remove {
        path: Argument,
        flags: UnlinkatFlags,
    },
    /// Sets the times to the present.
    Touch(Argument),
}

/// A path, and the descriptor of the caller's from which it starts if it is relative.
pub struct Argument {
    thread: i32,
    start: i32,
    pub path: PathBuf,
}

/// A name in a directory that was opened through the sandbox's mounts.
pub struct Location {
    pub directory: OwnedFd,
    pub parent: Status,
    pub name: OsString,
    pub has_trailing_slash: bool,
    /// What the name leads to, if it exists.
    pub file: Option<Status>,
}

#[derive(Clone, Copy)]
pub struct Status {
    pub mount: u64,
    pub device: u64,
    pub inode: u64,
    pub is_directory: bool,
    pub size: u64,
}

impl Request {
    /// Flags that the handler does not know are an error.
    pub fn read(call: &Notification) -> nix::Result<Self> {
        let [a, b, c, d, e, _] = call.args;
        let at = |start: u64, address| Argument::read(call.thread, start as i32, address);
        let plain = |address| Argument::read(call.thread, libc::AT_FDCWD, address);
        let rename = |old, new, bits: u64| {
            let flags = match bits as u32 {
                0 => RenameFlags::empty(),
                libc::RENAME_NOREPLACE => RenameFlags::RENAME_NOREPLACE,
                libc::RENAME_EXCHANGE => RenameFlags::RENAME_EXCHANGE,
                _ => return Err(Errno::EINVAL),
            };
            Ok(Self::Rename { old, new, flags })
        };
        let remove = |path, flags| Ok(Self::Remove { path, flags });
        match Arch::NATIVE.name_of(call.call as u32).unwrap_or("") {
            "rename" => rename(plain(a)?, plain(b)?, 0),
            "renameat" => rename(at(a, b)?, at(c, d)?, 0),
            "renameat2" => rename(at(a, b)?, at(c, d)?, e),
            "link" => Ok(Self::Link { old: plain(a)?, new: plain(b)?, follows: false }),
            "linkat" if e as i32 & !AtFlags::AT_SYMLINK_FOLLOW.bits() == 0 => {
                Ok(Self::Link { old: at(a, b)?, new: at(c, d)?, follows: e as i32 != 0 })
            }
            "rmdir" => remove(plain(a)?, UnlinkatFlags::RemoveDir),
            "unlink" => remove(plain(a)?, UnlinkatFlags::NoRemoveDir),
            "unlinkat" if c as i32 == 0 => remove(at(a, b)?, UnlinkatFlags::NoRemoveDir),
            "unlinkat" if c as i32 == libc::AT_REMOVEDIR => {
                remove(at(a, b)?, UnlinkatFlags::RemoveDir)
            }
            "utime" => Ok(Self::Touch(plain(a)?)),
            "utimensat" => Ok(Self::Touch(at(a, b)?)),
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Argument {
    fn read(thread: i32, start: i32, address: u64) -> nix::Result<Self> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let source = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        // The read stops short at a page that is not mapped.
        let length =
            process_vm_readv(Pid::from_raw(thread), &mut [IoSliceMut::new(&mut bytes)], &source)?;
        bytes.truncate(memchr::memchr(0, &bytes[..length]).ok_or(Errno::ENAMETOOLONG)?);
        Ok(Self { thread, start, path: OsString::from_vec(bytes).into() })
    }

    /// `root` is the sandbox's. The last component is not followed.
    pub fn locate(&self, root: &OwnedFd) -> nix::Result<Location> {
        let (link, path) = match through_proc(&self.path) {
            Some(found) => found,
            None if self.path.is_absolute() => return Location::find(root, root, &self.path),
            None if self.start == libc::AT_FDCWD => ("cwd".into(), &*self.path),
            None => (format!("fd/{}", self.start), &*self.path),
        };
        let start = open(&*format!("/proc/{}/{link}", self.thread), DIRECTORY, Mode::empty())?;
        Location::find(root, &start, path)
    }
}

/// For a path that starts with a link to one of the caller's directories, that link's name in
/// /proc/PID, and the rest of the path.
fn through_proc(path: &Path) -> Option<(String, &Path)> {
    let bytes = path.as_os_str().as_bytes();
    let (link, rest) = if let Some(rest) = bytes.strip_prefix(b"/proc/self/cwd/") {
        ("cwd".into(), rest)
    } else {
        let prefixes: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];
        let rest = prefixes.iter().find_map(|prefix| bytes.strip_prefix(*prefix))?;
        let slash = memchr::memchr(b'/', rest)?;
        let number: u32 = str::from_utf8(&rest[..slash]).ok()?.parse().ok()?;
        (format!("fd/{number}"), &rest[slash + 1..])
    };
    Some((link, Path::new(OsStr::from_bytes(rest)))).filter(|(_, rest)| rest.is_relative())
}

impl Location {
    fn find(root: &OwnedFd, start: &OwnedFd, path: &Path) -> nix::Result<Self> {
        // `Path::file_name` would skip a last component of ".".
        let whole = path.as_os_str().as_bytes();
        let end = whole.iter().rposition(|&byte| byte != b'/').ok_or(Errno::EINVAL)? + 1;
        let split = memchr::memrchr(b'/', &whole[..end]).map_or(0, |slash| slash + 1);
        let name = OsStr::from_bytes(&whole[split..end]);
        if name == "." || name == ".." {
            return Err(Errno::EINVAL);
        }
        let parent = Path::new(".").join(OsStr::from_bytes(&whole[..split]));
        let directory = open_directory(root, start, &parent)?;
        let file = match Status::of(&directory, name) {
            Err(Errno::ENOENT) => None,
            found => Some(found?),
        };
        Ok(Self {
            parent: Status::of(&directory, "".as_ref())?,
            directory,
            name: name.into(),
            has_trailing_slash: end < whole.len(),
            file,
        })
    }

    /// Follows the last component for as long as it is a symbolic link.
    pub fn follow(mut self, root: &OwnedFd) -> nix::Result<Self> {
        for _ in 0..MAX_SYMLINKS {
            match readlinkat(&self.directory, &*self.name) {
                Ok(_) if self.has_trailing_slash => break,
                Ok(target) => self = Self::find(root, &self.directory, target.as_ref())?,
                Err(_) => return Ok(self),
            }
        }
        Err(Errno::ELOOP)
    }

    pub fn is_mount_point(&self) -> bool {
        self.file.is_some_and(|file| file.mount != self.parent.mount)
    }

    pub fn is_directory(&self) -> bool {
        self.file.is_some_and(|file| file.is_directory)
    }
}

fn open_directory(root: &OwnedFd, start: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = |resolve| OpenHow::new().flags(DIRECTORY).resolve(resolve);
    let in_root = |path: &Path| {
        // The kernel gives EAGAIN if it met ".." while anything on the machine was renamed.
        let mut tries = (0..100).map(|_| openat2(root, path, how(ResolveFlag::RESOLVE_IN_ROOT)));
        tries.find(|opened| !matches!(opened, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))
    };
    if path.is_absolute() {
        return in_root(path);
    }
    match openat2(start, path, how(ResolveFlag::RESOLVE_NO_SYMLINKS)) {
        // An absolute link must start again at the sandbox's root, and not at ours.
        Err(Errno::ELOOP) => in_root(&Path::new(&readlink(&proc_path(start))?).join(path)),
        opened => opened,
    }
}

impl Status {
    /// Of `directory` itself if `name` is empty.
    pub fn of(directory: &OwnedFd, name: &OsStr) -> nix::Result<Self> {
        use rustix::fs::AtFlags;
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let found = statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)
            .map_err(|error| Errno::from_raw(error.raw_os_error()))?;
        Ok(Self {
            mount: found.stx_mnt_id,
            device: libc::makedev(found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            is_directory: u32::from(found.stx_mode) & libc::S_IFMT == libc::S_IFDIR,
            size: found.stx_size,
        })
    }
}
