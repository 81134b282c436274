//! A repository's own config is visible inside as it is, but what it names may not be.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Carrier, escape_glob};
use crate::host::Caller;
use crate::planner::Tree;
use crate::planner::git::keys::{self, Carry};
use crate::planner::git::repository::Repository;
use crate::planner::git::{config, objects};

/// The repositories that git could write to. Each that was protected has its directories kept in place.
pub(super) fn visible_repositories(
    caller: &Caller,
    known: &[Repository],
    tree: &Tree,
) -> Vec<Repository> {
    let held = tree.held_directories();
    let granted = tree.directories().filter(|(_, host)| host.write).map(|(path, _)| path);
    let mut roots: BTreeSet<_> = granted.chain(held.iter().map(|node| &*node.path)).collect();
    roots.extend(
        roots.clone().into_iter().filter(|path| path.ends_with(".git")).filter_map(Path::parent),
    );
    let at = |root| Repository::at(caller, root).or_else(|| Repository::bare(caller, root));
    let mut found: Vec<_> = roots.into_iter().filter_map(at).collect();
    found.extend(caller.cwd.as_ref().and_then(|cwd| Repository::around(caller, cwd)));
    found.extend(known.iter().filter(|repository| tree.writable(&repository.root)).cloned());
    let mut seen = BTreeSet::new();
    found.retain(|repository| {
        let directory = &repository.directory.path;
        tree.host(directory).is_some() && seen.insert(directory.clone())
    });
    found
}

impl Carrier<'_> {
    /// Settings that make git fail in `repository` where it would skip a part of its config.
    pub(super) fn repository(&mut self, repository: &Repository) -> Vec<u8> {
        let (caller, root) = (self.view.caller, &repository.root);
        let (directory, common) = (&repository.directory.path, repository.common(caller).path);
        // The user's absolute paths have been checked already.
        let relative = self.hooks_paths.iter().filter(|(setting, _)| !setting.is_absolute_path());
        let mut hooks: Vec<_> = relative.map(|(setting, _)| setting.path(caller, root)).collect();
        if !self.hooks_paths.iter().any(|(_, always_applies)| *always_applies) {
            hooks.push(common.join("hooks"));
        }
        let mut text = Vec::new();
        // Git would go on without the objects and refs of a store that it cannot find.
        for store in objects::find_stores(caller, &common).iter().skip(1) {
            if !self.view.reaches(store) {
                text.extend(self.view.failure(&self.view.advice(store)));
            }
        }
        let mut files = vec![directory.join("config.worktree"), common.join("config")];
        let mut seen = BTreeSet::new();
        while let Some(path) = files.pop() {
            let Some(file) = caller.existing(&path).filter(|file| seen.insert(file.path.clone()))
            else {
                continue;
            };
            let settings = config::read(&file.path);
            // Git stops by itself at a config that is denied.
            if !self.view.reaches(&file) && !self.view.is_denied(&file) {
                if settings
                    .iter()
                    .any(|setting| setting.is_include() || keys::how_to_carry(setting).is_some())
                {
                    text.extend(self.view.failure(&self.view.advice(&file)));
                }
                continue;
            }
            for setting in settings {
                match &*setting.name {
                    _ if setting.is_include() => {
                        files.push(setting.path(caller, path.parent().unwrap_or(root)));
                    }
                    "core.hookspath" => hooks = vec![setting.path(caller, root)],
                    "core.attributesfile" | "core.excludesfile" => {
                        let file = caller.existing(&setting.path(caller, root));
                        if let Some(file) =
                            file.filter(|file| file.is_file() && !self.view.reaches(file))
                        {
                            text.extend(self.view.failure(&self.view.advice(&file)));
                        }
                    }
                    _ => {
                        self.note(&setting, false);
                        if matches!(keys::how_to_carry(&setting), Some(Carry::Command)) {
                            text.extend(self.broken_command(&setting).unwrap_or_default());
                        }
                    }
                }
            }
        }
        if let Some(failing) = hooks.iter().find_map(|hooks| self.view.failing_hooks(hooks)) {
            text.extend(config::write("core.hookspath", None, failing.as_os_str().as_bytes()));
        }
        self.include_if(&[b"gitdir:", &*escape_glob(directory)].concat(), text)
    }
}
