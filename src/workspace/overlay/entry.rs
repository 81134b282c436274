//! Directory entries as seen from the top of an overlay, where no mount covers anything.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlink};

use super::mounts::MountTable;
use super::request::{Location, Status};
use super::{Overlay, proc_path};
use crate::workspace::layers::COPY;

pub struct Entry {
    pub directory: OwnedFd,
    /// From the overlay's top.
    pub path: PathBuf,
}

impl Entry {
    pub fn open(overlay: &Overlay, path: &Path) -> nix::Result<Self> {
        let parent = Path::new(".").join(path.parent().ok_or(Errno::EINVAL)?);
        Ok(Self { directory: open_directory(&overlay.top, parent.as_ref())?, path: path.into() })
    }

    /// The same entry as `location`, if that is on a writable mount of the copy or an overlaid path.
    pub fn of(overlay: &Overlay, mounts: &MountTable, location: &Location) -> nix::Result<Self> {
        let in_sandbox = readlink(&proc_path(&location.directory))?;
        let mount = mounts.writable(location.parent.mount)?;
        let parent = mount.path_in_file_system(in_sandbox.as_ref())?;
        if !parent.starts_with(COPY) && !overlay.layers.is_overlaid(&parent) {
            return Err(Errno::EXDEV);
        }
        let entry = Self::open(overlay, &parent.join(&location.name))?;
        let found = Status::of(&entry.directory, "".as_ref())?;
        if (found.device, found.inode) != (location.parent.device, location.parent.inode) {
            return Err(Errno::ESTALE);
        }
        Ok(entry)
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn path_in_repository(&self) -> &Path {
        in_repository(&self.path)
    }
}

/// Where the command sees a path of the overlay, from the repository's top.
pub fn in_repository(path: &Path) -> &Path {
    path.strip_prefix(COPY).unwrap_or(path)
}

/// Returns an `O_PATH` descriptor. The command can change the tree at any time, so no link is followed.
pub fn open_directory(start: &OwnedFd, path: &OsStr) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(start, path, how)
}
