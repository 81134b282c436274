//! Git on the host runs what a repository's hooks and config say, so the command cannot write them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::Error;
use super::config::{self, MAX_INCLUDE_DEPTH};
use super::guard::{Guard, Guards};
use super::repository::Repository;
use crate::host::{Caller, Resolved};
use crate::resolve::Tree;

/// How deep the names of submodules go, nested ones included.
const MAX_MODULE_DEPTH: usize = 24;

pub(in crate::resolve) fn protect(
    caller: &Caller,
    repositories: &[Repository],
    tree: &mut Tree,
) -> Result<Guards, Error> {
    let named = tree.named_writes();
    let writes = tree.directories().any(|(_, host)| host.write);
    let mut shield = Shield { caller, tree, named, guards: BTreeSet::new(), seen: BTreeSet::new() };
    // Without a repository, a relative path in the user's config leads nowhere.
    for root in repositories
        .iter()
        .map(|repository| &*repository.root)
        .chain([Path::new("/dev/null")])
        .filter(|_| writes)
    {
        for path in config::of_user(caller) {
            shield.config(&path, root, 0);
        }
    }
    if writes {
        shield.file(&config::usual_ignore_file(caller));
    }
    for repository in repositories {
        if !repository.pointer.is_dir() {
            shield.file(&repository.root.join(".git"));
        }
        shield.tree.hold_route(caller, &repository.pointer);
        shield.repository(&repository.common(caller), &repository.root, 0);
    }
    Ok(Guards(shield.guards.into_iter().collect()))
}

struct Shield<'a> {
    caller: &'a Caller,
    tree: &'a mut Tree,
    /// The paths that the policy grants by name, for writing.
    named: BTreeSet<PathBuf>,
    guards: BTreeSet<Guard>,
    /// Each directory and config file, with the work tree that it was read for.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl Shield<'_> {
    fn repository(&mut self, directory: &Resolved, root: &Path, depth: usize) {
        let relevant = self.tree.writable(&directory.path) || self.tree.writable(root);
        if !relevant || !self.seen.insert((directory.path.clone(), root.into())) {
            return;
        }
        self.tree.hold_route(self.caller, directory);
        let directory = &directory.path;
        self.hooks(&directory.join("hooks"));
        self.config(&directory.join("config"), root, 0);
        // `commondir` makes git take both from another directory.
        for own in children(&directory.join("worktrees")).into_iter().chain([directory.clone()]) {
            self.file(&own.join("commondir"));
            self.config(&own.join("config.worktree"), root, 0);
        }
        self.modules(&directory.join("modules"), depth);
    }

    fn modules(&mut self, directory: &Path, depth: usize) {
        for child in children(directory).into_iter().filter(|_| depth < MAX_MODULE_DEPTH) {
            let Some(module) = self.caller.existing(&child).filter(|_| child.join("HEAD").exists())
            else {
                self.modules(&child, depth + 1);
                continue;
            };
            let settings = config::read(&child.join("config"));
            let root = settings.iter().rfind(|setting| setting.name == "core.worktree");
            let root = root.and_then(|root| self.caller.existing(&root.path(self.caller, &child)));
            let root = root.map_or(child, |root| root.path);
            if root.join(".git").is_file() {
                self.file(&root.join(".git"));
            }
            self.repository(&module, &root, depth + 1);
        }
    }

    fn config(&mut self, path: &Path, root: &Path, depth: usize) {
        let Some(file) =
            self.file(path).filter(|file| self.seen.insert((file.path.clone(), root.into())))
        else {
            return;
        };
        for setting in config::read(&file.path) {
            if setting.name == "core.hookspath" && !setting.value.is_empty() {
                self.hooks(&setting.path(self.caller, root));
            } else if setting.name == "core.excludesfile"
                && setting.value.first().is_some_and(|first| b"~/".contains(first))
            {
                // It is copied into later sandboxes, so it must not become a link to a secret.
                self.file(&setting.path(self.caller, root));
            } else if setting.is_include() && depth < MAX_INCLUDE_DEPTH {
                self.config(
                    &setting.path(self.caller, path.parent().unwrap_or(root)),
                    root,
                    depth + 1,
                );
            }
        }
    }

    /// A hook is often a link to a script in the work tree.
    fn hooks(&mut self, path: &Path) {
        let Some(hooks) = self.file(path).filter(|hooks| !self.named.contains(&hooks.path)) else {
            return;
        };
        for hook in fs::read_dir(&hooks.path).into_iter().flatten().flatten() {
            if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.file(&hook.path());
            }
        }
    }

    /// Makes `path` read-only, or guards it if it is absent. Returns it if it exists.
    fn file(&mut self, path: &Path) -> Option<Resolved> {
        let found = self.caller.resolve(path).ok()?;
        if found.about.is_some() {
            if !self.named.contains(&found.path) {
                self.tree.protect(self.caller, &found);
            }
            return Some(found);
        }
        self.tree.hold_route(self.caller, &found);
        let absent = found
            .path
            .ancestors()
            .take_while(|above| self.caller.existing(above).is_none())
            .last()?;
        if self.tree.writable(absent) {
            self.guards.insert(Guard { first_absent: absent.into(), path: found.path.clone() });
        }
        None
    }
}

/// The directories in `directory`, and no links to them.
fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
