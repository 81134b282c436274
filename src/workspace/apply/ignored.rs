//! Finds the topmost ignored directory above an ignored path, without running git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::host::Caller;
use crate::planner::GitDirectories;
use crate::workspace::record::{Class, Record};

/// The paths that git tracks, or that a pending change shows not to be ignored.
pub struct Sources(BTreeSet<PathBuf>);

impl Sources {
    pub fn of(record: &Record) -> Self {
        let git = GitDirectories::at(&Caller::current(), &record.repository);
        let tracked = git.into_iter().flat_map(|git| git.tracked()).map(|(path, _)| path);
        let changed = record.pending.iter().filter(|change| change.class == Class::Source);
        Self(tracked.chain(changed.map(|change| change.path.clone())).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|path| &**path)
    }

    /// The topmost directory above `ignored` that has no source in it, or else `ignored` itself.
    pub fn ignored_top<'a>(&self, ignored: &'a Path) -> &'a Path {
        let has_no_source = |directory: &&Path| {
            let next = self.0.range(directory.to_path_buf()..).next();
            directory.parent().is_some() && next.is_none_or(|next| !next.starts_with(directory))
        };
        ignored.ancestors().take_while(has_no_source).last().unwrap_or(ignored)
    }
}
