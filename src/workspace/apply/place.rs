//! Reaches the repository's paths through no link, and reads and writes one file at a time.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, RenameFlags, ResolveFlag};
use nix::fcntl::{openat, openat2, readlinkat, renameat, renameat2};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, UtimensatFlags};
use nix::sys::stat::{fchmod, fchmodat, fstat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, fchownat, linkat, symlinkat, unlinkat};
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, lgetxattr, llistxattr};

use crate::host::tree;
use crate::workspace::contents;
use crate::workspace::record::{Entry, Time};

pub const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
const XATTR_SIZE_MAX: usize = 65536;
const ACL: &str = "system.posix_acl_access";
/// These vouch for one file's contents, and the kernel drops or replaces them on a write.
const CONTENT_ATTRIBUTES: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

/// An open directory.
pub struct Directory(OwnedFd);

/// A name in an open directory. No method follows a link of that name.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    directory: &'a OwnedFd,
    name: &'a OsStr,
}

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(tree::open(path, OFlag::O_PATH | OFlag::O_DIRECTORY)?))
    }

    pub fn place<'a>(&'a self, name: &'a (impl AsRef<OsStr> + ?Sized)) -> Place<'a> {
        Place { directory: &self.0, name: name.as_ref() }
    }

    /// The directory that holds `path`, and its name there. The empty path is this directory.
    /// `None` if something on the way is missing or is no directory.
    pub fn parent_of<'a>(&self, path: &'a Path) -> io::Result<Option<(Self, &'a OsStr)>> {
        match self.descend(path.parent().unwrap_or(path)) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
            parent => Ok(Some((parent?, path.file_name().unwrap_or(".".as_ref())))),
        }
    }

    /// Calls `act` for `path`, if the directory that would hold it exists.
    pub fn at<T>(
        &self,
        path: &Path,
        act: impl FnOnce(Place) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        self.parent_of(path)?.map(|(parent, name)| act(parent.place(name))).transpose()
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<FileStat>> {
        Ok(self.at(path, |place| place.stat())?.flatten())
    }

    /// Writes all that is unwritten on this file system to the disk.
    pub fn sync_file_system(&self) -> io::Result<()> {
        Ok(nix::unistd::syncfs(self.place(".").open()?)?)
    }

    fn descend(&self, path: &Path) -> nix::Result<Self> {
        let bytes = path.as_os_str().as_bytes();
        if let Some(longest) = bytes.get(..libc::PATH_MAX as usize) {
            let slash = memchr::memrchr(b'/', longest).ok_or(Errno::ENAMETOOLONG)?;
            let [first, rest] = [&bytes[..slash], &bytes[slash + 1..]].map(OsStr::from_bytes);
            return self.descend(first.as_ref())?.descend(rest.as_ref());
        }
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_BENEATH);
        openat2(&self.0, if bytes.is_empty() { Path::new(".") } else { path }, how).map(Self)
    }
}

impl Place<'_> {
    pub fn stat(self) -> io::Result<Option<FileStat>> {
        match fstatat(self.directory, self.name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    pub fn open(self) -> io::Result<File> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        Ok(openat(self.directory, self.name, flags, Mode::empty())?.into())
    }

    pub fn read_link(self) -> io::Result<OsString> {
        Ok(readlinkat(self.directory, self.name)?)
    }

    pub fn list(self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::from_fd(self.open()?.into())? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Both are files, or both links, as `entry` says.
    pub fn has_contents_of(self, other: Place, entry: &Entry) -> io::Result<bool> {
        if entry.is_link() {
            return Ok(self.read_link()? == other.read_link()?);
        }
        contents::are_equal(&self.open()?, &other.open()?, entry.size)
    }

    /// Makes this name a copy of `source`, with the mode and time of `entry`. It gets the owner,
    /// ACL and extended attributes of `model`, as far as we may give them.
    pub fn copy_from(self, source: Place, entry: &Entry, model: Option<Place>) -> io::Result<()> {
        let model_stat = model.map(Place::stat).transpose()?.flatten();
        let model =
            model.zip(model_stat).filter(|(_, stat)| is_same_type(stat.st_mode, entry.mode));
        let owner = model.map(|(_, stat)| (stat.st_uid, stat.st_gid));
        if entry.is_link() {
            symlinkat(&*source.read_link()?, self.directory, self.name)?;
            owner.map(|owner| self.try_chown(owner));
            return self.set_modified(entry.modified);
        }
        let from = source.open()?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let to =
            File::from(openat(self.directory, self.name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        contents::copy(&from, &fstat(&from)?, &to)?;
        // A set-id bit must not pass to another owner.
        let has_owner = owner.is_some_and(|owner| self.try_chown(owner));
        if let Some((model, _)) = model {
            copy_attributes(&model.proc_path(), &to);
        }
        let mode = if has_owner { entry.mode } else { entry.mode & !SET_ID };
        fchmod(&to, Mode::from_bits_truncate(mode))?;
        self.set_modified(entry.modified)
    }

    pub fn hard_link_from(self, source: Place) -> io::Result<()> {
        Ok(linkat(source.directory, source.name, self.directory, self.name, AtFlags::empty())?)
    }

    /// Returns whether the file got both the user and the group.
    pub fn try_chown(self, (user, group): (u32, u32)) -> bool {
        let chown = |user| {
            let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
            fchownat(self.directory, self.name, user, Some(group.into()), flags).is_ok()
        };
        let has_both = chown(Some(user.into()));
        if !has_both {
            chown(None);
        }
        has_both
    }

    pub fn set_modified(self, (seconds, nanoseconds): Time) -> io::Result<()> {
        let (accessed, modified) = (TimeSpec::UTIME_OMIT, TimeSpec::new(seconds, nanoseconds));
        let flags = UtimensatFlags::NoFollowSymlink;
        Ok(utimensat(self.directory, self.name, &accessed, &modified, flags)?)
    }

    /// `fchmodat` follows a link, and `fchmod` needs a directory that can be read.
    pub fn set_directory_mode(self, mode: u32) -> io::Result<()> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let directory = openat(self.directory, self.name, flags, Mode::empty())?;
        let mode = Mode::from_bits_truncate(mode);
        Ok(fchmodat(AT_FDCWD, &proc_path(&directory), mode, FchmodatFlags::FollowSymlink)?)
    }

    pub fn make_directory(self, mode: u32) -> io::Result<()> {
        Ok(mkdirat(self.directory, self.name, Mode::from_bits_truncate(mode))?)
    }

    pub fn remove_directory(self) -> io::Result<()> {
        Ok(unlinkat(self.directory, self.name, UnlinkatFlags::RemoveDir)?)
    }

    /// Removes a file or link, if there is one.
    pub fn remove(self) -> io::Result<()> {
        match unlinkat(self.directory, self.name, UnlinkatFlags::NoRemoveDir) {
            // A read-only file system refuses before it looks for the name.
            Err(error) if error == Errno::ENOENT || self.stat()?.is_none() => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn rename_over(self, to: Place) -> io::Result<()> {
        Ok(renameat(self.directory, self.name, to.directory, to.name)?)
    }

    /// Fails if `to` exists, except on file systems such as NFS that cannot promise this.
    pub fn rename_to_new(self, to: Place) -> io::Result<()> {
        let flags = RenameFlags::RENAME_NOREPLACE;
        match renameat2(self.directory, self.name, to.directory, to.name, flags) {
            Err(Errno::EINVAL) => self.rename_over(to),
            renamed => Ok(renamed?),
        }
    }

    fn proc_path(self) -> PathBuf {
        proc_path(self.directory).join(self.name)
    }
}

pub fn is_same_type(one_mode: u32, other_mode: u32) -> bool {
    (one_mode ^ other_mode) & libc::S_IFMT == 0
}

fn proc_path(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

fn copy_attributes(from: &Path, to: &File) {
    // The new file may have inherited an ACL that the old one lacks.
    let _ = fremovexattr(to, ACL);
    let names = read_sized(|buffer| llistxattr(from, buffer)).unwrap_or_default();
    let mut names: Vec<_> = names.split(|&byte| byte == 0).collect();
    names.retain(|name| !name.is_empty() && !CONTENT_ATTRIBUTES.contains(name));
    // The ACL comes last, since it can take away the right to set the others.
    names.sort_by_key(|name| *name == ACL.as_bytes());
    for name in names {
        if let Some(value) = read_sized(|buffer| lgetxattr(from, name, buffer)) {
            let _ = fsetxattr(to, name, &value, XattrFlags::empty());
        }
    }
}

/// Tries a small buffer first, since the kernel allocates as much as it is offered.
fn read_sized(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Option<Vec<u8>> {
    [256, XATTR_SIZE_MAX].into_iter().find_map(|size| {
        let mut buffer = vec![0; size];
        let length = read(&mut buffer).ok()?;
        buffer.truncate(length);
        Some(buffer)
    })
}
