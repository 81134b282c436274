//! The two directories between which files move, and how their versions are compared.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::FileStat;

use super::place::{Directory, Place};
use crate::host::{self, tree};
use crate::text::quoted;
use crate::workspace::record::{Class, Entry, Step, Time};
use crate::workspace::store::{FILES, Kept};
use crate::workspace::{Error, at};

/// With more copies than this, one `syncfs` is cheaper than an `fsync` for each.
const MAX_FSYNCS: usize = 32;

pub struct Trees {
    pub repository: Directory,
    pub files: Directory,
    pub files_path: PathBuf,
}

/// Why a step cannot be made. The paths are from the repository's top.
pub enum Failure {
    Changed(PathBuf),
    Io(PathBuf, io::Error),
    Other(Error),
}

impl Failure {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io(path.into(), error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Changed(path) => write!(out, "{} has changed on the host", quoted(path)),
            Self::Io(path, error) => write!(out, "{}: {}", quoted(path), host::describe(error)),
            Self::Other(error) => error.fmt(out),
        }
    }
}

impl Trees {
    pub fn open(kept: &Kept) -> Result<Self, Error> {
        let (repository, files_path) = (&kept.record.repository, kept.directory.join(FILES));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&files_path);
        made.map_err(at(&files_path))?;
        Ok(Self {
            repository: Directory::open(repository).map_err(at(repository))?,
            files: Directory::open(&files_path).map_err(at(&files_path))?,
            files_path,
        })
    }

    /// Whether the host's file, of which `stat` tells, has the type, mode and contents of `entry`.
    /// An equal size and modification time stand for the contents if the file has not been touched
    /// since `since`, or if the contents cannot be compared.
    pub fn has(
        &self,
        place: Place,
        stat: &FileStat,
        entry: &Entry,
        since: Time,
    ) -> io::Result<bool> {
        let found = Entry::from(stat);
        if entry.is_dir() {
            // A directory can get its setgid bit from its parent.
            return Ok((found.mode ^ entry.mode) & !libc::S_ISGID == 0);
        }
        if (found.mode, found.size) != (entry.mode, entry.size) {
            return Ok(false);
        }
        let has_time = found.modified == entry.modified;
        // A file system's clock can lag by up to two seconds.
        let is_untouched = stat.st_ctime < since.0 - 2;
        let Some(number) = entry.file.filter(|_| !(has_time && is_untouched)) else {
            return Ok(has_time);
        };
        let name = number.to_string();
        let stored = self.files.place(&name);
        if stored.stat()?.is_some_and(|stored| inode(&stored) == inode(stat)) {
            return Ok(has_time);
        }
        match place.has_contents_of(stored, entry) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(has_time),
            compared => compared,
        }
    }

    /// Whether two stored versions differ in no more than their times.
    pub fn are_alike(&self, one: Option<Entry>, other: Option<Entry>) -> bool {
        let (Some(one), Some(other)) = (one, other) else { return one == other };
        let have_same_contents = || {
            let Some(numbers) = one.file.zip(other.file) else { return false };
            let names = (numbers.0.to_string(), numbers.1.to_string());
            let compared =
                self.files.place(&names.0).has_contents_of(self.files.place(&names.1), &one);
            compared.unwrap_or(false)
        };
        (one.mode, one.size) == (other.mode, other.size) && (one.is_dir() || have_same_contents())
    }

    /// For a path that the host has changed since the journal was written: whether the step may have
    /// been made first. If not, its stored file is the one that the host went on to change.
    pub fn may_have_displaced(&self, step: &Step) -> bool {
        let Some((entry, number)) = step.displaced.and_then(|entry| Some((entry, entry.file?)))
        else {
            return true;
        };
        let Ok(Some(stored)) = self.files.place(&number.to_string()).stat() else { return false };
        let on_host = self.repository.stat(&step.change.path).ok().flatten();
        stored.st_size as u64 == entry.size
            && on_host.is_none_or(|on_host| inode(&on_host) != inode(&stored))
    }

    /// Stores each file that the steps displace, under the number that its entry names.
    pub fn save_displaced(&self, steps: &[Step]) -> Result<(), Failure> {
        let copies = tree::map_in_parallel(steps, |_, step| {
            let path = &step.change.path;
            let Some(entry) = step.displaced.filter(|entry| entry.file.is_some()) else {
                return Ok(None);
            };
            match self.repository.at(path, |place| self.save(place, &entry, step.change.class)) {
                Ok(Some(copy)) => Ok(copy),
                Err(error) if error.kind() != ErrorKind::NotFound => Err(Failure::at(path)(error)),
                _ => Err(Failure::Changed(path.clone())),
            }
        })?;
        let copies: Vec<_> = copies.into_iter().flatten().collect();
        let sync = |name: &String| self.files.place(name).open()?.sync_all();
        // A link or an unreadable file cannot be opened for an `fsync`.
        if copies.len() > MAX_FSYNCS || copies.iter().try_for_each(sync).is_err() {
            self.files.sync_file_system().map_err(at(&self.files_path))?;
        }
        Ok(())
    }

    /// Returns the stored name if it had to make a copy.
    fn save(&self, place: Place, entry: &Entry, class: Class) -> io::Result<Option<String>> {
        let name = entry.file.unwrap_or_default().to_string();
        let stored = self.files.place(&name);
        // A killed run can have left a file of this number.
        stored.remove()?;
        // A write through another name would change the stored file. Package managers and cargo
        // link many ignored files, and replace them whole.
        let is_shared = class == Class::Source && place.stat()?.ok_or(Errno::ENOENT)?.st_nlink > 1;
        if !is_shared && stored.hard_link_from(place).is_ok() {
            return Ok(None);
        }
        stored.copy_from(place, entry, Some(place))?;
        Ok(Some(name))
    }
}

fn inode(stat: &FileStat) -> (libc::dev_t, libc::ino_t) {
    (stat.st_dev, stat.st_ino)
}
