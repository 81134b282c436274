//! What a directory tree holds at one moment, without its times.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(PartialEq)]
pub struct Snapshot(BTreeMap<PathBuf, Entry>);

#[derive(PartialEq)]
struct Entry {
    /// With the file's type.
    mode: u32,
    /// The bytes of a file, or the target of a link.
    contents: Vec<u8>,
}

impl Snapshot {
    /// Entries, and the paths in `ignored`, are named as if `directory` were at `mount_point`.
    pub fn of(directory: &Path, mount_point: &Path, ignored: &[PathBuf]) -> Self {
        let mut entries = BTreeMap::new();
        let mut pending = vec![(directory.to_owned(), mount_point.to_owned())];
        while let Some((path, name)) = pending.pop() {
            if ignored.contains(&name) {
                continue;
            }
            let metadata = path.symlink_metadata().unwrap();
            let mut contents = Vec::new();
            if metadata.is_dir() {
                let children = fs::read_dir(&path).unwrap().map(Result::unwrap);
                pending.extend(children.map(|child| (child.path(), name.join(child.file_name()))));
            } else if metadata.is_symlink() {
                contents = fs::read_link(&path).unwrap().into_os_string().into_vec();
            } else if metadata.is_file() {
                contents = fs::read(&path).unwrap();
            }
            entries.insert(name, Entry { mode: metadata.mode(), contents });
        }
        Self(entries)
    }

    /// The entries of this snapshot that `later` lacks, or has in another form.
    pub fn changed_in(&self, later: &Self) -> Vec<String> {
        let changed = self.0.iter().filter(|(path, entry)| later.0.get(*path) != Some(entry));
        changed.map(|(path, _)| path.display().to_string()).collect()
    }

    /// The entries that are not alike in both.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut paths = [self.changed_in(other), other.changed_in(self)].concat();
        paths.sort();
        paths.dedup();
        paths
    }
}
