//! Renames, links and removals, made through the top of an overlay.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mknod};
use nix::unistd::{AccessFlags, UnlinkatFlags, access, linkat, unlinkat};

use super::entry::{Entry, in_repository, open_directory};
use super::mounts::MountTable;
use super::rebuild::{rebuild, set_times, with_access};
use super::request::Status;
use super::{Overlay, proc_path};
use crate::workspace::layers::COPY;
use launcher::sys::Notification;

/// What the handler knows while it makes one call.
pub(super) struct Operation<'a> {
    pub call: &'a Notification<'a>,
    pub overlay: &'a Overlay,
    pub mounts: MountTable,
}

impl Operation<'_> {
    pub fn rename(&self, source: &Entry, target: &Entry, flags: RenameFlags) -> nix::Result<()> {
        let is_exchange = flags == RenameFlags::RENAME_EXCHANGE;
        let moved = if is_exchange { &[source, target][..] } else { &[source] };
        if self.is_protected(target) || moved.iter().any(|entry| self.contains_protected(entry)) {
            return Err(Errno::EBUSY);
        }
        // Mounts never move, so what they show goes into the copy first.
        for path in moved.iter().flat_map(|entry| self.mounts_within(entry)) {
            let point = Entry::open(self.overlay, &Path::new(COPY).join(path))?;
            let before = fstat(&point.directory)?;
            self.move_into_copy(path)?;
            set_times(&point.directory, &before)?;
        }
        let Some(path) = self.mounted_on(target).filter(|_| !is_exchange) else {
            return self.rename_entry(source, target, flags);
        };
        // The kernel judges whether what is mounted there may be replaced.
        let mounted = Entry::open(self.overlay, path)?;
        // A directory that keeps its parent in the command's view need not be writable itself.
        let is_sibling = source.path.parent() == target.path.parent();
        let itself = open_directory(&source.directory, source.name()).ok().filter(|_| is_sibling);
        let directories: Vec<_> = itself.iter().chain([&mounted.directory]).collect();
        with_access(&directories, || self.rename_entry(source, &mounted, flags))?;
        self.move_into_copy(path)
    }

    /// `file` is what the command found at `source`.
    pub fn link(&self, source: &Entry, target: &Entry, file: Status) -> nix::Result<()> {
        let link = |old: &Entry, new: &Entry| {
            linkat(&old.directory, old.name(), &new.directory, new.name(), AtFlags::empty())
        };
        if let Some(path) = self.mounted_on(source).filter(|_| !file.is_directory) {
            self.move_into_copy(path)?;
        }
        link(source, target)?;
        if Status::of(&target.directory, target.name())?.inode == file.inode {
            return Ok(());
        }
        // The old name still has the lower file's overlay inode, with its own number, mode and
        // locks. Making that name anew gives both names one inode.
        let before = fstat(&source.directory)?;
        with_access(&[&source.directory], || {
            unlinkat(&source.directory, source.name(), UnlinkatFlags::NoRemoveDir)?;
            link(target, source)
        })?;
        set_times(&source.directory, &before)
    }

    fn rename_entry(&self, source: &Entry, target: &Entry, flags: RenameFlags) -> nix::Result<()> {
        let rename =
            || renameat2(&source.directory, source.name(), &target.directory, target.name(), flags);
        let mut outcome = rename();
        // Overlayfs looks at this only after the rebuild, which would be in vain.
        if outcome == Err(Errno::EXDEV) && flags.is_empty() && has_entries(target) {
            return Err(Errno::ENOTEMPTY);
        }
        let exchanged = Some(target).filter(|_| flags == RenameFlags::RENAME_EXCHANGE);
        for entry in [source].into_iter().chain(exchanged) {
            if outcome == Err(Errno::EXDEV)
                && !entry.path.starts_with(COPY)
                && open_directory(&entry.directory, entry.name()).is_ok()
            {
                rebuild(self.overlay, entry, self.call)?;
                outcome = rename();
            }
        }
        outcome
    }

    /// Renames an overlaid path over its own mount point. We are in another mount namespace, so the
    /// kernel allows that, and detaches the mount.
    fn move_into_copy(&self, path: &Path) -> nix::Result<()> {
        let mounted = Entry::open(self.overlay, path)?;
        let point = Entry::open(self.overlay, &Path::new(COPY).join(path))?;
        with_access(&[&mounted.directory, &point.directory], || {
            let rename = || self.rename_entry(&mounted, &point, RenameFlags::empty());
            match rename() {
                // A directory that gets a new parent must be writable itself.
                Err(Errno::EACCES) => {
                    rebuild(self.overlay, &mounted, self.call)?;
                    with_access(&[&open_directory(&mounted.directory, mounted.name())?], rename)
                }
                outcome => outcome,
            }
        })?;
        self.ensure_whiteout(path)
    }

    pub fn remove_mounted(
        &self,
        path: &Path,
        point: &Entry,
        flags: UnlinkatFlags,
    ) -> nix::Result<()> {
        check_writable(&point.directory)?;
        let mounted = Entry::open(self.overlay, path)?;
        with_access(&[&mounted.directory], || unlinkat(&mounted.directory, mounted.name(), flags))?;
        self.ensure_whiteout(path)?;
        unlinkat(&point.directory, point.name(), flags)
    }

    /// Overlayfs leaves no whiteout if the host has meanwhile removed the original's file.
    fn ensure_whiteout(&self, path: &Path) -> nix::Result<()> {
        let whiteout = self.overlay.layers.upper().join(path);
        match mknod(&whiteout, SFlag::S_IFCHR, Mode::empty(), 0) {
            Err(Errno::EEXIST) => Ok(()),
            made => made,
        }
    }

    /// The overlaid path that is mounted on `entry`.
    pub fn mounted_on(&self, entry: &Entry) -> Option<&PathBuf> {
        self.mounts.overlaid.iter().find(|path| entry.path.strip_prefix(COPY) == Ok(path))
    }

    /// The overlaid paths that are mounted on `entry` or beneath it.
    pub fn mounts_within<'b>(&'b self, entry: &'b Entry) -> impl Iterator<Item = &'b PathBuf> {
        self.mounts.overlaid.iter().filter(|path| path.starts_with(entry.path_in_repository()))
    }

    pub fn is_protected(&self, entry: &Entry) -> bool {
        self.mounts.protected.iter().any(|path| in_repository(path) == entry.path_in_repository())
    }

    fn contains_protected(&self, entry: &Entry) -> bool {
        let mut protected = self.mounts.protected.iter();
        protected.any(|path| in_repository(path).starts_with(entry.path_in_repository()))
    }

    /// Whether `entry` is in an overlaid directory of git's objects, and has not been copied up.
    pub fn is_in_original_object_store(&self, entry: &Entry) -> bool {
        let mut stores = self.mounts.overlaid.iter().filter(|path| path.ends_with("objects"));
        stores.any(|store| entry.path.starts_with(store))
            && self.overlay.layers.upper().join(&entry.path).symlink_metadata().is_err()
    }
}

fn has_entries(entry: &Entry) -> bool {
    let Ok(directory) = open_directory(&entry.directory, entry.name()) else { return false };
    std::fs::read_dir(proc_path(&directory)).is_ok_and(|mut entries| entries.next().is_some())
}

pub fn check_writable(directory: &OwnedFd) -> nix::Result<()> {
    access(&proc_path(directory), AccessFlags::W_OK | AccessFlags::X_OK)
}
