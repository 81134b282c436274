//! Makes the calls that the mounts would make fail, and lets the kernel make all others.
//!
//! The handler has the supervisor's authority, and an overlay's top has no masks. So it acts only on
//! an `Entry` that is on a writable mount in the sandbox, and never on a protected path.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::RenameFlags;
use nix::unistd::UnlinkatFlags;

use super::Overlay;
use super::entry::Entry;
use super::mounts::MountTable;
use super::operation::{Operation, check_writable};
use super::request::{Argument, Location, Request};
use crate::workspace::layers::COPY;
use launcher::sys::{self, Notification, Response};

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

impl Handler {
    pub(super) fn new(overlays: Vec<Overlay>, root: OwnedFd) -> nix::Result<Self> {
        let overlaid = overlays.iter().flat_map(|overlay| &overlay.layers.overlaid);
        let mount_point_names =
            overlaid.filter_map(|path| Some(Path::new(path).file_name()?.into())).collect();
        Ok(Self { root_mount: sys::mount_id(&root)?, overlays, root, mount_point_names })
    }

    /// A call that the handler cannot make out goes to the kernel, which enforces all the rules.
    pub fn respond(&self, call: &Notification) -> Response {
        let answer = Request::read(call).and_then(|request| match request {
            Request::Rename { old, new, flags } => self.rename(call, &old, &new, flags),
            Request::Link { old, new, follows } => self.link(call, &old, &new, follows),
            Request::Remove { path, flags } => self.remove(call, &path, flags),
            Request::Touch(path) => self.touch(call, &path),
        });
        answer.unwrap_or(Response::Proceed)
    }

    fn rename(
        &self,
        call: &Notification,
        old: &Argument,
        new: &Argument,
        flags: RenameFlags,
    ) -> nix::Result<Response> {
        let (old, new) = (old.locate(&self.root)?, new.locate(&self.root)?);
        let is_one_mount = is_one_mount(&old, &new);
        if is_one_mount && !old.is_directory() && !new.is_directory() {
            return Ok(Response::Proceed);
        }
        let (operation, [source, target]) = self.begin(call, &old, &new)?;
        let is_plain = |entry: &Entry| {
            entry.path.starts_with(COPY) && operation.mounts_within(entry).next().is_none()
        };
        if source.path == target.path || is_one_mount && is_plain(&source) && is_plain(&target) {
            return Ok(Response::Proceed);
        }
        let checked = check_rename((&old, &source), (&new, &target), flags);
        Ok(Response::Done(checked.and_then(|()| operation.rename(&source, &target, flags))))
    }

    fn link(
        &self,
        call: &Notification,
        old: &Argument,
        new: &Argument,
        follows: bool,
    ) -> nix::Result<Response> {
        let (mut old, new) = (old.locate(&self.root)?, new.locate(&self.root)?);
        if follows {
            old = old.follow(&self.root)?;
        }
        // The kernel finds these errors before it compares the mounts.
        let is_invalid = old.has_trailing_slash || new.has_trailing_slash || new.file.is_some();
        let Some(file) = old.file.filter(|_| !is_invalid) else {
            return Ok(Response::Proceed);
        };
        let (operation, [source, target]) = self.begin(call, &old, &new)?;
        // Copying up changes a file's inode number, and `git clone` dies if it sees that. It copies
        // an object that it cannot link.
        if operation.is_protected(&source) || operation.is_in_original_object_store(&source) {
            return Ok(Response::Proceed);
        }
        Ok(Response::Done(operation.link(&source, &target, file)))
    }

    fn remove(
        &self,
        call: &Notification,
        path: &Argument,
        flags: UnlinkatFlags,
    ) -> nix::Result<Response> {
        let name = path.path.file_name().unwrap_or_default();
        if !self.mount_point_names.iter().any(|known| known == name) {
            return Ok(Response::Proceed);
        }
        let location = path.locate(&self.root)?;
        if !location.is_mount_point() || location.has_trailing_slash && !location.is_directory() {
            return Ok(Response::Proceed);
        }
        let (operation, [point, _]) = self.begin(call, &location, &location)?;
        let mounted = operation.mounted_on(&point).filter(|_| !operation.is_protected(&point));
        let Some(path) = mounted else { return Ok(Response::Proceed) };
        Ok(Response::Done(operation.remove_mounted(path, &point, flags)))
    }

    /// Git touches a pack whenever it meets an object of that pack again, which would copy the whole
    /// pack up. When touching fails, git writes the object loose.
    fn touch(&self, call: &Notification, path: &Argument) -> nix::Result<Response> {
        if path.path.extension().is_none_or(|extension| extension != "pack") {
            return Ok(Response::Proceed);
        }
        let location = path.locate(&self.root)?;
        if location.file.is_none_or(|file| file.size < LARGE_PACK_BYTES) {
            return Ok(Response::Proceed);
        }
        let (operation, [pack, _]) = self.begin(call, &location, &location)?;
        if operation.is_in_original_object_store(&pack) {
            return Ok(Response::Done(Err(Errno::EPERM)));
        }
        Ok(Response::Proceed)
    }

    /// Fails unless both locations are on writable mounts of one overlay, with the same options.
    fn begin<'a>(
        &'a self,
        call: &'a Notification,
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

/// The first checks of `renameat2`, in the kernel's order, on the tree as the command sees it.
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
    check_writable(&target.directory)?;
    match (old.is_directory(), new.is_directory()) {
        _ if is_exchange || new.file.is_none() => Ok(()),
        (true, false) => Err(Errno::ENOTDIR),
        (false, true) => Err(Errno::EISDIR),
        _ => Ok(()),
    }
}
