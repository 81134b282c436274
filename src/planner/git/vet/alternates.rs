//! Checks the object stores that a repository borrows from, as later runs are shown them.

use std::path::Path;

use super::{Age, Vetter};
use crate::planner::git::alternates;

impl Vetter<'_, '_> {
    pub(super) fn alternates(&mut self, git_directory: &Path, age: Age) {
        let path = git_directory.join(alternates::FILE);
        // Behind a link, the file is not trusted.
        if !self.quarantine.unlock(&path) {
            return;
        }
        // Where its earlier contents are known, the file's times do not count: a directory that is
        // moved into place keeps those of its files.
        let before = self.baseline.alternates.get(git_directory);
        let age = if before.is_some() { Age::New } else { age };
        if !path.metadata().is_ok_and(|metadata| self.is_commands(&path, &metadata, age)) {
            return;
        }
        let is_new = |store: &_| before.is_none_or(|before| !before.contains(store));
        let new = alternates::trusted(git_directory).into_iter().filter(is_new);
        let mut stores = new.map(|store| alternates::without_dots(&store));
        if let Some(store) = stores.find(|store| !self.guards.readable.contains_all_of(store)) {
            let detail = format!("it names {}, which the command could not read", store.display());
            self.quarantine.move_aside(&path, &detail);
        }
    }
}
