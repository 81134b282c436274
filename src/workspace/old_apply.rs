//! Brings the changes to the host, whole or not at all. Old files are moved aside until all is done.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink,
};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, renameat2};
use nix::sys::stat::fstat;

use super::changes::{Change, Version};
use super::{Error, at};
use crate::host::tree::{self, Mark};

enum Step {
    Moved { from: PathBuf, to: PathBuf },
    Wrote(PathBuf),
    MadeDirectory(PathBuf),
    RemovedDirectory(PathBuf, Permissions),
}

/// A name in a directory that was reached through no link.
struct Place(#[allow(dead_code, reason = "it keeps the path valid")] OwnedFd, PathBuf);

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        let parent = tree::open(parent, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
        let path = Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name);
        Ok(Self(parent, path))
    }
}

pub fn apply([root, copy]: &[PathBuf; 2], changes: &[Change]) -> Result<(), Error> {
    for Change { path, original, .. } in changes {
        let found = tree::open(&root.join(path), OFlag::O_PATH | OFlag::O_NOFOLLOW).and_then(fstat);
        let is_same = match (original, found.map(Mark::from)) {
            (Some(was), now) => now == Ok(*was),
            // What else is in the way may be about to go. If it is not, a later step fails.
            (None, now) => now.map_or(true, |now| now.is(libc::S_IFDIR)),
        };
        if !is_same {
            return Err(Error(format!("{} has changed on the host meanwhile", path.display())));
        }
    }
    let mut steps = Vec::new();
    if let Err(Error(mut problem)) = make([root, copy], changes, &mut steps) {
        for failed in steps.iter().rev().filter_map(|step| step.undo().err()) {
            problem += &format!("; undoing a step failed too, at {failed}");
        }
        return Err(Error(problem));
    }
    for step in steps {
        if let Step::Moved { from, to } = step {
            let _ = Place::of(&to).and_then(|aside| fs::remove_file(&aside.1));
            // As git does, with the directories that this left empty.
            let mut emptied = from.ancestors().skip(1).take_while(|above| above != root);
            let _ = emptied.try_for_each(|above| fs::remove_dir(&Place::of(above)?.1));
        }
    }
    Ok(())
}

fn make([root, copy]: [&Path; 2], changes: &[Change], steps: &mut Vec<Step>) -> Result<(), Error> {
    let files: HashSet<_> =
        changes.iter().filter(|change| change.new.is_some()).map(|change| &*change.path).collect();
    let mut owners = Vec::new();
    for (index, Change { path, old, .. }) in changes.iter().enumerate() {
        let from = root.join(path);
        owners.push(old.as_ref().and_then(|_| from.symlink_metadata().ok()));
        if old.is_some() {
            // Not into a directory that is to become a file.
            let top = path.ancestors().filter(|above| files.contains(above)).last().unwrap_or(path);
            let to = root
                .join(top)
                .with_file_name(format!(".safe-cli-old-{}-{index}", std::process::id()));
            rename(&from, &to).map_err(at(&from))?;
            steps.push(Step::Moved { from, to });
        }
    }
    for (change, old) in changes.iter().zip(owners) {
        if let Some(new) = &change.new {
            let path = root.join(&change.path);
            make_way(&path, &copy.join(&change.path), steps)
                .and_then(|()| write(&path, new, change.permissions, old, steps))
                .map_err(at(&path))?;
        }
    }
    Ok(())
}

/// A new directory is no more open than the one above `copy`.
fn make_way(path: &Path, copy: &Path, steps: &mut Vec<Step>) -> io::Result<()> {
    let absent = path
        .ancestors()
        .zip(copy.ancestors())
        .skip(1)
        .take_while(|(above, _)| above.symlink_metadata().is_err());
    for (directory, model) in absent.collect::<Vec<_>>().into_iter().rev() {
        let mode = model.symlink_metadata().map_or(0, |about| about.mode() & 0o777);
        fs::DirBuilder::new().mode(mode | 0o700).create(&Place::of(directory)?.1)?;
        steps.push(Step::MadeDirectory(directory.into()));
    }
    remove_if_hollow(path, steps)
}

fn remove_if_hollow(path: &Path, steps: &mut Vec<Step>) -> io::Result<()> {
    let place = Place::of(path)?;
    if let Some(about) = place.1.symlink_metadata().ok().filter(fs::Metadata::is_dir) {
        fs::read_dir(&place.1)?
            .try_for_each(|entry| remove_if_hollow(&path.join(entry?.file_name()), steps))?;
        fs::remove_dir(&place.1)?;
        steps.push(Step::RemovedDirectory(path.into(), about.permissions()));
    }
    Ok(())
}

/// A file that was there keeps its owner, and its mode but for the right to execute.
fn write(
    path: &Path,
    new: &Version,
    permissions: u32,
    old: Option<fs::Metadata>,
    steps: &mut Vec<Step>,
) -> io::Result<()> {
    let (place, executable) = (Place::of(path)?, new.mode & 0o100 != 0);
    if new.mode == libc::S_IFLNK {
        symlink(std::ffi::OsStr::from_bytes(&new.bytes), &place.1)?;
        steps.push(Step::Wrote(path.into()));
        return Ok(());
    }
    let mut file =
        File::options().write(true).create_new(true).mode(permissions | 0o600).open(&place.1)?;
    steps.push(Step::Wrote(path.into()));
    if let Some(old) = old.filter(fs::Metadata::is_file) {
        let mode = match old.mode() & 0o777 {
            mode if (mode & 0o100 != 0) == executable => mode,
            mode if executable => mode | (mode & 0o444) >> 2,
            mode => mode & 0o666,
        };
        file.set_permissions(Permissions::from_mode(mode))?;
        let _ = lchown(&place.1, Some(old.uid()), Some(old.gid()));
    }
    file.write_all(&new.bytes).and_then(|()| file.sync_data())
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (Place::of(from)?, Place::of(to)?);
    match renameat2(AT_FDCWD, &from.1, AT_FDCWD, &to.1, RenameFlags::RENAME_NOREPLACE) {
        // NFS lacks the flag.
        Err(Errno::EINVAL)
            if to.1.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) =>
        {
            fs::rename(&from.1, &to.1)
        }
        renamed => Ok(renamed?),
    }
}

impl Step {
    fn undo(&self) -> Result<(), Error> {
        let on = |path: &Path, act: &dyn Fn(&Path) -> io::Result<()>| {
            Place::of(path).and_then(|place| act(&place.1)).map_err(at(path))
        };
        match self {
            Self::Moved { from, to } => rename(to, from).map_err(at(to)),
            Self::Wrote(path) => on(path, &|place| fs::remove_file(place)),
            Self::MadeDirectory(path) => on(path, &|place| fs::remove_dir(place)),
            Self::RemovedDirectory(path, mode) => on(path, &|place| {
                fs::create_dir(place).and_then(|()| fs::set_permissions(place, mode.clone()))
            }),
        }
    }
}
