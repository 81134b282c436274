//! Writes a workspace's changes as a patch for `git apply`.
//!
//! The format is written here and not by git, which would need every version as an object first,
//! and holds a binary file in memory several times over. Git runs only to fetch old contents that
//! the workspace lacks, and to convert the paths that the repository's attributes name.

mod attributes;
mod binary;
mod blob;
mod conversion;
mod filters;
mod names;
mod old_blobs;
mod renames;
#[cfg(test)]
mod tests;
mod text;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::blob::Blob;
use super::record::{Change, Class, Entry};
use super::store::Kept;
use super::{Error, at};
use crate::confined_git::Git;
use crate::host::{Caller, tree};
use crate::planner::GitDirectories;
use crate::text::quoted;

/// `git apply` refuses a patch of this size.
const MAX_BYTES: u64 = 1 << 30;
/// The directory, in a workspace's own, for the files that are needed while a patch is written.
const SCRATCH: &str = "patch-scratch";

/// One `diff --git` section.
struct Pair<'a> {
    old: Option<Blob<'a>>,
    new: Option<Blob<'a>>,
    /// For a rename, the percentage of the contents that stayed.
    similarity: Option<u64>,
    /// The one hunk must have every line of the file.
    needs_whole_file: bool,
}

impl<'a> Pair<'a> {
    /// Git has no form for a file that becomes a link, but a deletion and a creation.
    fn all(old: Option<Blob<'a>>, new: Option<Blob<'a>>) -> Vec<Self> {
        let pair = |old, new| Self { old, new, similarity: None, needs_whole_file: false };
        match (old, new) {
            (None, None) => Vec::new(),
            (Some(old), Some(new)) if old.is_link() != new.is_link() => {
                vec![pair(Some(old), None), pair(None, Some(new))]
            }
            (old, new) => vec![pair(old, new)],
        }
    }

    /// The new name, or else the old one.
    fn path(&self) -> &'a Path {
        self.new.as_ref().or(self.old.as_ref()).expect("a pair has a side").path
    }
}

/// Writes the files and links of `Class::Source` among `changes` to the new file `to`.
pub fn write(
    caller: &Caller,
    git: &Git,
    kept: &Kept,
    changes: &[Change],
    to: &Path,
) -> Result<(), Error> {
    let changes: Vec<_> = changes.iter().filter(|change| change.class == Class::Source).collect();
    check(&changes)?;
    let scratch = Scratch(kept.directory.join(SCRATCH));
    scratch.remove();
    let repository = GitDirectories::at(caller, &kept.record.repository);
    let is_sha256 = repository.as_ref().is_some_and(|repository| repository.is_sha256);

    let mut fetched = old_blobs::fetch(caller, git, &kept.record.repository, &changes, &scratch)?;
    let mut pairs = Vec::new();
    for &change in &changes {
        let stored = |entry| Blob::stored(kept, &change.path, entry).map_err(at(&change.path));
        let old = match fetched.remove(&*change.path) {
            Some(blob) => Some(blob),
            None => in_patch(change.old).map(stored).transpose()?,
        };
        pairs.extend(Pair::all(old, in_patch(change.new).map(stored).transpose()?));
    }
    if let Some(repository) = &repository {
        conversion::convert(
            caller,
            git,
            &kept.record.repository,
            repository,
            &scratch,
            &mut pairs,
        )?;
    }

    write_all(pairs, is_sha256, to)
}

/// A patch has no directories.
fn in_patch(entry: Option<Entry>) -> Option<Entry> {
    entry.filter(|entry| !entry.is_dir())
}

/// Refuses what no patch can hold, before any contents are read.
fn check(changes: &[&Change]) -> Result<(), Error> {
    let mut bytes = 0_u64;
    for change in changes {
        let sides = [change.old, change.new].map(in_patch);
        if sides.iter().flatten().any(|entry| names::is_forbidden(&change.path, entry.is_link())) {
            let path = quoted(&change.path);
            return Err(Error(format!("git refuses the name of the changed file {path}")));
        }
        let size = sides.iter().flatten().map(|entry| entry.size).max();
        bytes = bytes.saturating_add(size.unwrap_or(0));
    }
    if bytes > MAX_BYTES {
        return Err(Error("the changed files are over 1 GiB, too much for a patch".into()));
    }
    Ok(())
}

fn write_all(mut pairs: Vec<Pair>, is_sha256: bool, to: &Path) -> Result<(), Error> {
    pairs.sort_by_key(Pair::path);
    renames::find(&mut pairs, is_sha256)?;
    pairs.sort_by_key(|pair| pair.path().as_os_str().as_bytes());
    let mut out = BufWriter::with_capacity(256 << 10, File::create(to).map_err(at(to))?);
    for pair in &pairs {
        write_pair(pair, is_sha256, &mut out).map_err(at(pair.path()))?;
    }
    out.flush().map_err(at(to))
}

fn write_pair(pair: &Pair, is_sha256: bool, out: &mut impl Write) -> io::Result<()> {
    let load = |blob: &Option<_>| blob.as_ref().map(Blob::loaded).transpose();
    let (old, new) = (load(&pair.old)?, load(&pair.new)?);
    let id = |blob: &Option<Blob>| match blob {
        Some(blob) => blob.id(is_sha256),
        None => Ok("0".repeat(if is_sha256 { 64 } else { 40 })),
    };
    let (old_id, new_id) = (id(&old)?, id(&new)?);
    let (from, to) = (old.as_ref().map_or(pair.path(), |old| old.path), pair.path());
    let modes = (old.as_ref().map(|old| old.mode), new.as_ref().map(|new| new.mode));
    if old_id == new_id && modes.0 == modes.1 && from == to {
        return Ok(());
    }

    let (a, b) = (names::quote("a/", from), names::quote("b/", to));
    writeln!(out, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match modes {
        (None, Some(new)) => writeln!(out, "new file mode {new:o}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
        }
        (mode, _) => same_mode = format!(" {:o}", mode.unwrap_or_default()),
    }
    if let Some(similarity) = pair.similarity {
        let (from, to) = (names::quote("", from), names::quote("", to));
        writeln!(out, "similarity index {similarity}%\nrename from {from}\nrename to {to}")?;
    }
    if old_id == new_id {
        return Ok(());
    }
    writeln!(out, "index {old_id}..{new_id}{same_mode}")?;

    let [before, after] = [&old, &new].map(|blob| blob.as_ref().map_or(Some(&[][..]), Blob::text));
    let (Some(before), Some(after)) = (before, after) else {
        return binary::write(old.as_ref(), new.as_ref(), out);
    };
    if before.is_empty() && after.is_empty() {
        return Ok(());
    }
    for (marker, name, blob) in [("---", a, &old), ("+++", b, &new)] {
        let name = if blob.is_some() { &name } else { "/dev/null" };
        // The tab tells `patch` where a name with a space ends.
        writeln!(out, "{marker} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
    }
    text::write(before, after, pair.needs_whole_file, out)
}

/// A directory that is made when it is first needed, and removed on drop.
struct Scratch(PathBuf);

impl Scratch {
    /// Makes the directory `name` in it.
    fn directory(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.0.join(name);
        fs::create_dir_all(&path).map_err(at(&path))?;
        Ok(path)
    }

    fn remove(&self) {
        if self.0.exists() {
            tree::remove(&self.0);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}
