//! `journal.json`, which says all that a killed apply or undo was going to do. This is a stored format.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::trees::{Failure, Trees};
use crate::workspace::record::{Change, Entry, Step, percent_encoded};
use crate::workspace::store::{JOURNAL, Kept};
use crate::workspace::{Error, at};

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub is_undo: bool,
    /// The length of `Record::applied` beforehand. With another length, the record has the result.
    pub applies: usize,
    /// `Record::next_file`, once the displaced files have their numbers.
    pub next_file: u64,
    pub read_only: Vec<ReadOnly>,
    /// Sorted by path. It is empty until every file to be displaced is stored.
    pub steps: Vec<Step>,
}

/// A directory of ours that we may not read, write or search, and open up for the time being.
#[derive(Serialize, Deserialize)]
pub struct ReadOnly {
    #[serde(with = "percent_encoded")]
    pub path: PathBuf,
    pub mode: u32,
}

impl Journal {
    /// Leaves an empty journal, so that the next command cleans up if this one is killed.
    pub fn begin(kept: &Kept, is_undo: bool) -> Result<Self, Error> {
        let path = kept.directory.join(JOURNAL);
        File::create(&path).map_err(at(&path))?;
        let (applies, next_file) = (kept.record.applied.len(), kept.record.next_file);
        Ok(Self { is_undo, applies, next_file, ..Self::default() })
    }

    /// `None` if the journal is empty.
    pub fn read(kept: &Kept) -> Result<Option<Self>, Error> {
        let path = kept.directory.join(JOURNAL);
        let file = File::open(&path).map_err(at(&path))?;
        if file.metadata().map_err(at(&path))?.len() == 0 {
            return Ok(None);
        }
        serde_json::from_reader(BufReader::new(file))
            .map_err(|error| Error(format!("{} is damaged: {error}", path.display())))
    }

    /// Replaces the journal whole, and waits until it is on the disk.
    pub fn write(&self, kept: &Kept) -> Result<(), Error> {
        let path = kept.directory.join(JOURNAL);
        let draft = path.with_extension("new");
        let write = || {
            let mut file = BufWriter::with_capacity(1 << 16, File::create(&draft)?);
            serde_json::to_writer(&mut file, self)?;
            file.into_inner()?.sync_data()?;
            fs::rename(&draft, &path)?;
            File::open(&kept.directory)?.sync_all()
        };
        write().map_err(at(&path))
    }

    /// Removes the journal and the stored files that only it names. The record must be as on disk.
    pub fn end(kept: &Kept) -> Result<(), Error> {
        let path = kept.directory.join(JOURNAL);
        File::create(&path).map_err(at(&path))?;
        kept.remove_unused_files();
        let _ = fs::remove_file(path.with_extension("new"));
        fs::remove_file(&path).map_err(at(&path))
    }

    /// Opens up the read-only directories that the changes are in or replace, each only after the
    /// journal has its mode. One that cannot be searched hides the others, so this takes rounds.
    pub fn open_directories(
        &mut self,
        kept: &Kept,
        trees: &Trees,
        changes: &[Change],
    ) -> Result<(), Failure> {
        let user = geteuid();
        if user.is_root() {
            return Ok(());
        }
        let mut waiting = BTreeSet::<&Path>::new();
        for change in changes {
            let is_directory = [change.old, change.new].iter().flatten().any(Entry::is_dir);
            for directory in change.path.ancestors().skip(usize::from(!is_directory)) {
                if !waiting.insert(directory) {
                    break;
                }
            }
        }
        loop {
            let known = self.read_only.len();
            waiting.retain(|path| {
                let Ok(stat) = trees.repository.stat(path) else { return true };
                if let Some(stat) = stat
                    && Entry::from(&stat).is_dir()
                    && stat.st_uid == user.as_raw()
                    && stat.st_mode & libc::S_IRWXU != libc::S_IRWXU
                {
                    self.read_only.push(ReadOnly { path: path.into(), mode: stat.st_mode });
                }
                false
            });
            if self.read_only.len() == known {
                return Ok(());
            }
            self.write(kept)?;
            for ReadOnly { path, mode } in &self.read_only[known..] {
                let opened = trees
                    .repository
                    .at(path, |place| place.set_directory_mode(mode | libc::S_IRWXU));
                opened.map_err(Failure::at(path))?;
            }
        }
    }
}
