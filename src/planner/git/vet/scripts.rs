//! Checks hooks, and the scripts that settings name.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Age, Vetter};
use crate::host;
use crate::planner::git::hooks;

const STOCK_TEMPLATES: [&str; 2] =
    ["/usr/share/git-core/templates", "/usr/local/share/git-core/templates"];

impl Vetter<'_, '_> {
    pub(super) fn hooks(&mut self, path: &Path, age: Age) {
        let Some(parent) = path.parent().and_then(|parent| self.follow(parent, parent)) else {
            return;
        };
        let path = parent.join(path.file_name().unwrap_or("..".as_ref()));
        let Ok(metadata) = path.symlink_metadata() else { return };
        let is_new_link = metadata.is_symlink() && self.is_commands(&path, &metadata, age);
        if is_new_link && !self.is_copy_of_users(&path) {
            return self.quarantine.move_aside(&path, "it is a link");
        }
        let Some(directory) = self.follow(&path, &path) else { return };
        if self.baseline.named.contains(&directory) && directory != parent {
            return;
        }
        let husky_scripts = hooks::husky_scripts(&directory);
        // A hook can run its neighbours, but a directory of another name can hold anything.
        let is_dedicated = directory.ends_with("hooks") || husky_scripts.is_some();
        let mut files = hooks::files(&directory);
        files.retain(|file| is_dedicated || hooks::is_hook(file));
        let scripts = husky_scripts.map(hooks::files).unwrap_or_default();
        files.extend(scripts.into_iter().filter(|file| hooks::is_hook(file)));
        for file in files {
            if !self.hook_may_stand(&file, age) {
                self.quarantine.move_aside(&file, "");
            }
        }
    }

    /// A file that a filter or another configured command names.
    pub(super) fn script(&mut self, path: &Path, age: Age) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        let Some(path) = self.follow(parent, parent).map(|parent| parent.join(name)) else {
            return;
        };
        if path.is_file() && !self.hook_may_stand(&path, age) {
            self.quarantine.move_aside(&path, "a setting runs it");
        }
    }

    fn hook_may_stand(&mut self, path: &Path, age: Age) -> bool {
        let Ok(metadata) = path.symlink_metadata() else { return true };
        if metadata.is_dir() && self.quarantine.unlock(path) {
            return hooks::files(path).iter().all(|inner| self.hook_may_stand(inner, age));
        }
        if self.is_commands(path, &metadata, age) && !self.is_copy_of_users(path) {
            return self.is_stock(path, &metadata);
        }
        // The user's own link may lead to a script that the command has changed.
        let script = metadata.is_symlink().then(|| self.follow(path, path)).flatten();
        script.is_none_or(|script| {
            let is_commands =
                script.metadata().is_ok_and(|found| self.is_commands(&script, &found, age));
            !is_commands || self.is_copy_of_users(&script)
        })
    }

    fn is_stock(&mut self, path: &Path, metadata: &Metadata) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_in_template = |template: &&str| {
            are_alike(path, &Path::new(template).join("hooks").join(name))
                && !self.guards.writable.contains(Path::new(template))
        };
        // Through a second name, a later run could write it in spite of a read-only mount.
        metadata.is_file()
            && metadata.nlink() == 1
            && (host::read_settings(path).is_ok_and(|text| hooks::is_stock_lfs_hook(name, &text))
                || STOCK_TEMPLATES.iter().any(is_in_template))
    }

    /// Whether a hook of the user's, in a template or a repository, has this name and contents.
    fn is_copy_of_users(&self, path: &Path) -> bool {
        let mut originals =
            self.baseline.files.keys().filter(|known| known.file_name() == path.file_name());
        originals.any(|original| {
            original.symlink_metadata().is_ok_and(|now| self.baseline.is_unchanged(original, &now))
                && are_alike(path, original)
        })
    }
}

/// Whether two paths are links to the same place, or files with the same contents.
fn are_alike(copy: &Path, original: &Path) -> bool {
    match (fs::read_link(copy), fs::read_link(original)) {
        (Ok(one), Ok(other)) => one == other,
        (Ok(_), Err(_)) => false,
        _ => {
            let is_only_name = copy.metadata().is_ok_and(|metadata| metadata.nlink() == 1);
            let (one, other) = (host::read_settings(copy), host::read_settings(original));
            is_only_name && one.is_ok_and(|one| other.is_ok_and(|other| one == other))
        }
    }
}
