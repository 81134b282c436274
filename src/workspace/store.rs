//! The workspaces in the cache. Each is a directory, named by its id, and locked while in use.
//!
//! | Name in it | Contents |
//! |---|---|
//! | `record.json` | The [`Record`]. It is only ever replaced whole |
//! | `files/N` | The contents of one version of a file, or a link. It never changes |
//! | `changes.patch` | The pending changes as a patch |
//! | `used` | Nothing. Its time is that of the last run, apply or undo |
//! | `run/` | During a run, the copy of the repository |
//! | `journal.json` | During an apply or undo, its steps |
//! | `saved/` | The user's versions that no undo brings back, under their own names |
//! | `only-copy` | Nothing. Its time is when expiry last spared the workspace for the user's work in it |

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use super::record::{Change, Record, VERSION};
use super::{Error, at};
use crate::host::{Caller, tree};

pub const RECORD: &str = "record.json";
pub const FILES: &str = "files";
pub const PATCH: &str = "changes.patch";
pub const USED: &str = "used";
pub const RUN: &str = "run";
pub const JOURNAL: &str = "journal.json";
pub const SAVED: &str = "saved";
pub const ONLY_COPY: &str = "only-copy";

/// The longest part of an id that comes from the repository's name.
const MAX_NAME: usize = 24;

pub struct Store {
    directory: PathBuf,
}

/// A workspace that this process has locked.
pub struct Kept {
    pub id: String,
    pub directory: PathBuf,
    pub record: Record,
    _lock: Flock<File>,
}

impl Store {
    pub fn open(caller: &Caller) -> Result<Self, Error> {
        let path = caller.cache_directory().join("workspaces");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        match made.and_then(|()| path.canonicalize()) {
            Ok(directory) => Ok(Self { directory }),
            Err(error) => Err(Error(format!(
                "cannot keep workspaces in {}; the config can name another cache",
                at(&path)(error)
            ))),
        }
    }

    pub fn ids(&self) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(&self.directory).map_err(at(&self.directory))?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| is_id(name)).collect())
    }

    /// A file whose time is when expiry last looked at the workspaces.
    pub fn expiry_stamp(&self) -> PathBuf {
        self.directory.join(".expiry")
    }

    /// The directory of a workspace that exists.
    pub fn find(&self, id: &str) -> Result<PathBuf, Error> {
        Some(self.directory.join(id)).filter(|path| is_id(id) && path.is_dir()).ok_or_else(|| {
            Error(format!("there is no workspace {id:?}; `safe-cli workspace list` shows them"))
        })
    }

    /// A new workspace, which has no record on disk yet.
    pub fn create(&self, record: Record) -> Result<Kept, Error> {
        let name = record.repository.file_name().unwrap_or_default().to_string_lossy();
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric());
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        name.truncate(MAX_NAME);
        let name = Some(name.trim_end_matches('-')).filter(|name| !name.is_empty());
        // Nobody may take the new directory for an abandoned one before it is locked.
        let _turn = self.turn()?;
        loop {
            let random = getrandom::u32().map_err(|error| Error(error.to_string()))?;
            let id = format!("{}-{:06x}", name.unwrap_or("workspace"), random >> 8);
            let directory = self.directory.join(&id);
            match DirBuilder::new().mode(0o700).create(&directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                made => made.map_err(at(&directory))?,
            }
            let _lock = flock(&directory, FlockArg::LockExclusive).map_err(at(&directory))?;
            return Ok(Kept {
                id,
                directory,
                record: Record { version: VERSION, ..record },
                _lock,
            });
        }
    }

    /// Locks a workspace's directory, whatever it holds. `None` if another process has it.
    pub fn try_lock(&self, id: &str) -> Result<Option<Flock<File>>, Error> {
        let _turn = self.turn()?;
        try_flock(&self.find(id)?)
    }

    /// No other process sees the lock that this tries, since it is gone before the turn ends.
    pub fn is_in_use(&self, id: &str) -> Result<bool, Error> {
        let _turn = self.turn()?;
        let is_free = try_flock(&self.find(id)?)?.is_some();
        Ok(!is_free)
    }

    /// Locks a workspace and reads its record. A killed process may have left work in it, so
    /// commands use `recovery::open`.
    pub fn lock(&self, id: &str) -> Result<Kept, Error> {
        let _lock = self.try_lock(id)?.ok_or_else(|| {
            Error(format!("the workspace {id} is in use; wait until that command has ended"))
        })?;
        Ok(Kept { id: id.into(), directory: self.find(id)?, record: self.read(id)?, _lock })
    }

    /// The record as it was last saved. This needs no lock.
    pub fn read(&self, id: &str) -> Result<Record, Error> {
        let path = self.find(id)?.join(RECORD);
        let file = File::open(&path).map_err(at(&path))?;
        let record: Record = serde_json::from_reader(BufReader::new(file))
            .map_err(|error| Error(format!("{} is damaged: {error}", path.display())))?;
        if record.version != VERSION {
            return Err(Error(format!("the workspace {id} needs a later safe-cli; upgrade it")));
        }
        Ok(record)
    }

    fn turn(&self) -> Result<Flock<File>, Error> {
        flock(&self.directory, FlockArg::LockExclusive).map_err(at(&self.directory))
    }
}

impl Kept {
    /// The path of a stored file.
    pub fn file(&self, number: u64) -> PathBuf {
        self.directory.join(FILES).join(number.to_string())
    }

    /// Returns the first of `count` unused numbers for stored files.
    pub fn allocate(&mut self, count: usize) -> Result<u64, Error> {
        let files = self.directory.join(FILES);
        DirBuilder::new().recursive(true).mode(0o700).create(&files).map_err(at(&files))?;
        let first = self.record.next_file;
        self.record.next_file += count as u64;
        Ok(first)
    }

    /// Replaces the record on disk.
    pub fn save(&self) -> Result<(), Error> {
        let (draft, path) = (self.directory.join("record.new"), self.directory.join(RECORD));
        let write = || {
            let mut file = BufWriter::new(File::create(&draft)?);
            serde_json::to_writer(&mut file, &self.record)?;
            file.into_inner()?;
            fs::rename(&draft, &path)?;
            // This needs no free space, so it does not fail once the record has been replaced.
            File::create(self.directory.join(USED))?.set_modified(SystemTime::now())
        };
        write().map_err(at(&path))
    }

    /// Removes the stored files that the record does not name. The record must be as it is on disk,
    /// and no journal may have steps.
    pub fn remove_unused_files(&self) {
        let versions = |change: &Change| [change.old, change.new];
        let steps = self.record.steps();
        let applied =
            steps.flat_map(|step| versions(&step.change).into_iter().chain([step.displaced]));
        let entries = self.record.pending.iter().flat_map(versions).chain(applied);
        let used: HashSet<_> = entries.filter_map(|entry| entry?.file).collect();
        for entry in fs::read_dir(self.directory.join(FILES)).into_iter().flatten().flatten() {
            let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if number.is_none_or(|number| !used.contains(&number)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// Removes the whole directory. One that lacks `used` counts as abandoned, so the next command
    /// finishes this if it is interrupted.
    pub fn delete(self) {
        let _ = fs::remove_file(self.directory.join(USED));
        tree::remove(&self.directory);
    }
}

fn is_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn flock(path: &Path, how: FlockArg) -> io::Result<Flock<File>> {
    Flock::lock(File::open(path)?, how).map_err(|(_, error)| error.into())
}

fn try_flock(path: &Path) -> Result<Option<Flock<File>>, Error> {
    match flock(path, FlockArg::LockExclusiveNonblock) {
        Err(error) if error.raw_os_error() == Some(Errno::EWOULDBLOCK as i32) => Ok(None),
        locked => locked.map(Some).map_err(at(path)),
    }
}
