//! Lays out the user's versions that no undo will bring back, as plain files under their own names.
//!
//! They are in `saved/1` of the workspace. A further version of a path is in `saved/2`, and so on.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use crate::workspace::record::{Class, Entry};
use crate::workspace::store::{Kept, SAVED};
use crate::workspace::{Error, at};

/// Makes the files that are missing. Returns the directory, unless there are no such versions.
pub fn lay_out(kept: &Kept) -> Result<Option<PathBuf>, Error> {
    let top = kept.directory.join(SAVED);
    let mut generations: Vec<BTreeSet<&Path>> = Vec::new();
    for step in &kept.record.unreversed {
        let Some(entry) = step.displaced.filter(|entry| entry.file.is_some()) else { continue };
        let path = &*step.change.path;
        let free = generations.iter().position(|taken| has_room(taken, path));
        let number = free.unwrap_or(generations.len());
        generations.resize_with(generations.len().max(number + 1), BTreeSet::new);
        generations[number].insert(path);
        let place = top.join((number + 1).to_string()).join(path);
        if place.symlink_metadata().is_err() {
            write(kept, &entry, step.change.class, &place).map_err(at(&place))?;
        }
    }
    Ok((!generations.is_empty()).then_some(top))
}

/// Nothing may lie beneath another saved path, which can be a link.
fn has_room(taken: &BTreeSet<&Path>, path: &Path) -> bool {
    !path.ancestors().any(|above| taken.contains(above))
        && taken.range(path..).next().is_none_or(|next| !next.starts_with(path))
}

fn write(kept: &Kept, entry: &Entry, class: Class, place: &Path) -> io::Result<()> {
    let stored = kept.file(entry.file.unwrap_or_default());
    DirBuilder::new().recursive(true).mode(0o700).create(place.parent().unwrap_or(place))?;
    if entry.is_link() {
        return symlink(stored.read_link()?, place);
    }
    // Ignored files can be huge. A source may also be the pending version, which no edit may reach.
    if class == Class::Ignored && fs::hard_link(&stored, place).is_ok() {
        return Ok(());
    }
    let draft = kept.directory.join("saved.new");
    let _ = fs::remove_file(&draft);
    fs::copy(stored, &draft)?;
    fs::rename(draft, place)
}
