//! Makes the calls that the mounts would make fail, and lets the kernel make all others.
//!
//! The handler has the supervisor's authority, and an overlay's top has no masks. So it acts only on
//! an `Entry` that is on a writable mount in the sandbox, and never on a protected path.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mknod};
use nix::unistd::{AccessFlags, UnlinkatFlags, access, linkat, unlinkat};

use super::entry::{Entry, in_repository, open_directory};
use super::mounts::MountTable;
use super::rebuild::{rebuild, set_times, with_access};
use super::request::{Argument, Location, Request};
use super::{Overlay, proc_path};
use crate::sys::{self, Answer, Question};
use crate::workspace::layers::COPY;

/// A smaller pack costs little to copy up.
const LARGE_PACK_BYTES: u64 = 1 << 20;

pub struct Handler {
    overlays: Vec<Overlay>,
    /// The sandbox's root directory.
    root: OwnedFd,
    root_mount: u64,
    /// The last component of each overlaid path.
    mount_point_names: Vec<OsString>,
}

/// What the handler knows while it makes one call.
struct Operation<'a> {
    call: &'a Question<'a>,
    overlay: &'a Overlay,
    mounts: MountTable,
}

impl Handler {
    pub(super) fn new(overlays: Vec<Overlay>, root: OwnedFd) -> nix::Result<Self> {
        let overlaid = overlays.iter().flat_map(|overlay| &overlay.layers.overlaid);
        let mount_point_names =
            overlaid.filter_map(|path| Some(Path::new(path).file_name()?.into())).collect();
        Ok(Self { root_mount: sys::mount_id(&root)?, overlays, root, mount_point_names })
    }

    /// A call that the handler cannot make out goes to the kernel, which enforces all the rules.
    pub fn respond(&self, call: &Question) -> Answer {
        let answer = Request::read(call).and_then(|request| match request {
            Request::Rename { old, new, flags } => self.rename(call, &old, &new, flags),
            Request::Link { old, new, follows } => self.link(call, &old, &new, follows),
            Request::Remove { path, flags } => self.remove(call, &path, flags),
            Request::Touch(path) => self.touch(call, &path),
        });
        answer.unwrap_or(Answer::Proceed)
    }

    fn rename(
        &self,
        call: &Question,
        old: &Argument,
        new: &Argument,
        flags: RenameFlags,
    ) -> nix::Result<Answer> {
        let (old, new) = (old.locate(&self.root)?, new.locate(&self.root)?);
        let is_one_mount = is_one_mount(&old, &new);
        if is_one_mount && !old.is_directory() && !new.is_directory() {
            return Ok(Answer::Proceed);
        }
        let (operation, [source, target]) = self.begin(call, &old, &new)?;
        let is_plain = |entry: &Entry| {
            entry.path.starts_with(COPY) && operation.mounts_within(entry).next().is_none()
        };
        if source.path == target.path || is_one_mount && is_plain(&source) && is_plain(&target) {
            return Ok(Answer::Proceed);
        }
        let checked = check_rename((&old, &source), (&new, &target), flags);
        Ok(Answer::Done(checked.and_then(|()| operation.rename(&source, &target, flags))))
    }

    fn link(
        &self,
        call: &Question,
        old: &Argument,
        new: &Argument,
        follows: bool,
    ) -> nix::Result<Answer> {
        let (mut old, new) = (old.locate(&self.root)?, new.locate(&self.root)?);
        if follows {
            old = old.follow(&self.root)?;
        }
        // The kernel finds these errors before it compares the mounts.
        let is_invalid = old.has_trailing_slash || new.has_trailing_slash || new.file.is_some();
        if is_invalid || old.file.is_none() || is_one_mount(&old, &new) {
            return Ok(Answer::Proceed);
        }
        let (operation, [mut source, target]) = self.begin(call, &old, &new)?;
        // Copying up changes the inode number of a file that has several links. `git clone` dies if
        // it sees that, and copies an object that it cannot link.
        let is_shared_object = old.file.is_some_and(|file| file.links > 1)
            && operation.is_in_original_object_store(&source);
        if is_shared_object || operation.is_protected(&source) {
            return Ok(Answer::Proceed);
        }
        if let Some(path) = operation.mounted_on(&source) {
            source = Entry::open(operation.overlay, path)?;
        }
        let (from, to) = (&source.directory, &target.directory);
        Ok(Answer::Done(linkat(from, source.name(), to, target.name(), AtFlags::empty())))
    }

    fn remove(
        &self,
        call: &Question,
        path: &Argument,
        flags: UnlinkatFlags,
    ) -> nix::Result<Answer> {
        let name = path.path.file_name().unwrap_or_default();
        if !self.mount_point_names.iter().any(|known| known == name) {
            return Ok(Answer::Proceed);
        }
        let location = path.locate(&self.root)?;
        if !location.is_mount_point() || location.has_trailing_slash && !location.is_directory() {
            return Ok(Answer::Proceed);
        }
        let (operation, [point, _]) = self.begin(call, &location, &location)?;
        let mounted = operation.mounted_on(&point).filter(|_| !operation.is_protected(&point));
        let Some(path) = mounted else { return Ok(Answer::Proceed) };
        Ok(Answer::Done(operation.remove_mounted(path, &point, flags)))
    }

    /// Git touches a pack whenever it meets an object of that pack again, which would copy the whole
    /// pack up. When touching fails, git writes the object loose.
    fn touch(&self, call: &Question, path: &Argument) -> nix::Result<Answer> {
        if path.path.extension().is_none_or(|extension| extension != "pack") {
            return Ok(Answer::Proceed);
        }
        let location = path.locate(&self.root)?;
        if location.file.is_none_or(|file| file.size < LARGE_PACK_BYTES) {
            return Ok(Answer::Proceed);
        }
        let (operation, [pack, _]) = self.begin(call, &location, &location)?;
        if operation.is_in_original_object_store(&pack) {
            return Ok(Answer::Done(Err(Errno::EPERM)));
        }
        Ok(Answer::Proceed)
    }

    /// Fails unless both locations are on writable mounts of one overlay, with the same options.
    fn begin<'a>(
        &'a self,
        call: &'a Question,
        old: &Location,
        new: &Location,
    ) -> nix::Result<(Operation<'a>, [Entry; 2])> {
        let holds_both = |overlay: &&Overlay| {
            overlay.device == old.parent.device && overlay.device == new.parent.device
        };
        let overlay = self.overlays.iter().find(holds_both).ok_or(Errno::EXDEV)?;
        let mounts = MountTable::read(call.thread, self.root_mount, overlay)?;
        // Until here, the thread's id could have passed to another process.
        call.is_open()?;
        if mounts.writable(old.parent.mount)?.options != mounts.writable(new.parent.mount)?.options
        {
            return Err(Errno::EXDEV);
        }
        let entries = [Entry::of(overlay, &mounts, old)?, Entry::of(overlay, &mounts, new)?];
        let operation = Operation { call, overlay, mounts };
        // A directory may have been renamed since the table was read, with the mounts in it.
        for (location, entry) in [old, new].into_iter().zip(&entries) {
            let is_listed = operation.is_protected(entry) || operation.mounted_on(entry).is_some();
            if location.is_mount_point() && !is_listed {
                return Err(Errno::ESTALE);
            }
        }
        Ok((operation, entries))
    }
}

fn is_one_mount(old: &Location, new: &Location) -> bool {
    old.parent.mount == new.parent.mount && !old.is_mount_point() && !new.is_mount_point()
}

/// The checks of `renameat2` that depend on the tree as the command sees it, in the kernel's order.
fn check_rename(
    (old, source): (&Location, &Entry),
    (new, target): (&Location, &Entry),
    flags: RenameFlags,
) -> nix::Result<()> {
    let is_exchange = flags == RenameFlags::RENAME_EXCHANGE;
    if old.file.is_none() || is_exchange && new.file.is_none() {
        return Err(Errno::ENOENT);
    }
    if flags == RenameFlags::RENAME_NOREPLACE && new.file.is_some() {
        return Err(Errno::EEXIST);
    }
    let is_new_a_directory = if is_exchange { new.is_directory() } else { old.is_directory() };
    if old.has_trailing_slash && !old.is_directory()
        || new.has_trailing_slash && !is_new_a_directory
    {
        return Err(Errno::ENOTDIR);
    }
    let (from, to) = (source.path_in_repository(), target.path_in_repository());
    if to.starts_with(from) {
        return Err(Errno::EINVAL);
    }
    if from.starts_with(to) {
        return Err(if is_exchange { Errno::EINVAL } else { Errno::ENOTEMPTY });
    }
    check_writable(&source.directory)?;
    check_writable(&target.directory)
}

fn check_writable(directory: &OwnedFd) -> nix::Result<()> {
    let (path, wanted) = (proc_path(directory), AccessFlags::W_OK | AccessFlags::X_OK);
    // `access` would give root its permitted capabilities back, but this thread has none.
    access(&path, wanted)
}

impl Operation<'_> {
    fn rename(&self, source: &Entry, target: &Entry, flags: RenameFlags) -> nix::Result<()> {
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
        with_access(&[&mounted.directory], || self.rename_entry(source, &mounted, flags))?;
        self.move_into_copy(path)
    }

    fn rename_entry(&self, source: &Entry, target: &Entry, flags: RenameFlags) -> nix::Result<()> {
        let rename =
            || renameat2(&source.directory, source.name(), &target.directory, target.name(), flags);
        let mut outcome = rename();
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

    fn remove_mounted(&self, path: &Path, point: &Entry, flags: UnlinkatFlags) -> nix::Result<()> {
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
    fn mounted_on(&self, entry: &Entry) -> Option<&PathBuf> {
        self.mounts.overlaid.iter().find(|path| entry.path.strip_prefix(COPY) == Ok(path))
    }

    /// The overlaid paths that are mounted on `entry` or beneath it.
    fn mounts_within<'b>(&'b self, entry: &'b Entry) -> impl Iterator<Item = &'b PathBuf> {
        self.mounts.overlaid.iter().filter(|path| path.starts_with(entry.path_in_repository()))
    }

    fn is_protected(&self, entry: &Entry) -> bool {
        self.mounts.protected.iter().any(|path| in_repository(path) == entry.path_in_repository())
    }

    fn contains_protected(&self, entry: &Entry) -> bool {
        let mut protected = self.mounts.protected.iter();
        protected.any(|path| in_repository(path).starts_with(entry.path_in_repository()))
    }

    /// Whether `entry` is in an overlaid directory of git's objects, and has not been copied up.
    fn is_in_original_object_store(&self, entry: &Entry) -> bool {
        let mut stores = self.mounts.overlaid.iter().filter(|path| path.ends_with("objects"));
        stores.any(|store| entry.path.starts_with(store))
            && self.overlay.layers.upper().join(&entry.path).symlink_metadata().is_err()
    }
}
