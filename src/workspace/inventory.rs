//! Looks through the original before it is copied: for repositories, for what is ignored, and for
//! what is large enough to overlay.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::unistd::{getegid, geteuid};

use super::manifest::PathSet;
use crate::host::{self, Caller, tree};
use crate::planner::{self, GitDirectories};

/// Below both of these, a copy costs little more than a mount, and it is a snapshot.
const OVERLAY_ENTRIES: usize = 200;
const OVERLAY_BYTES: u64 = 4 << 20;

/// All paths are from the original's top.
#[derive(Default)]
pub struct Inventory {
    /// Each work tree with its git directories, the outer ones first.
    pub repositories: Vec<(PathBuf, GitDirectories)>,
    /// The topmost ignored paths. This decides only how a file is copied: git itself is asked
    /// which changes belong in a patch.
    pub ignored: PathSet,
    pub overlaid: BTreeSet<OsString>,
}

struct Walk<'a> {
    caller: &'a Caller,
    original: &'a Path,
    masked: &'a PathSet,
    /// Nothing at or above one of these absolute paths is overlaid.
    must_copy: &'a BTreeSet<PathBuf>,
    /// The top and the tracked names of the repository that the walk is in.
    tracked: (PathBuf, Vec<PathBuf>),
    inventory: Inventory,
}

/// `masked` and `must_copy` are absolute paths.
pub fn take(
    caller: &Caller,
    original: &Path,
    is_git_directory: bool,
    masked: &PathSet,
    must_copy: &BTreeSet<PathBuf>,
) -> Inventory {
    let (tracked, inventory) = Default::default();
    let mut walk = Walk { caller, original, masked, must_copy, tracked, inventory };
    match is_git_directory {
        true => walk.git_directory(original),
        false => walk.work_tree(original, false),
    }
    walk.inventory
}

impl Walk<'_> {
    /// A repository has its own ignore rules alone.
    fn work_tree(&mut self, top: &Path, is_ignored: bool) {
        let git = GitDirectories::at(self.caller, top);
        let mut rules = vec![parse_rules(top, &planner::excludes(self.caller, top, git.as_ref()))];
        let names = git.iter().flat_map(GitDirectories::tracked).map(|(name, _)| name).collect();
        let outer = std::mem::replace(&mut self.tracked, (top.into(), names));
        let relative = self.relative(top);
        self.inventory.repositories.extend(git.map(|git| (relative, git)));
        self.directory(top, self.list(top), &mut rules, is_ignored);
        self.tracked = outer;
    }

    fn directory(
        &mut self,
        directory: &Path,
        entries: Vec<(OsString, u32)>,
        rules: &mut Vec<Gitignore>,
        is_ignored: bool,
    ) {
        let outer_rules = rules.len();
        if entries.iter().any(|(name, kind)| name == ".gitignore" && *kind == libc::S_IFREG) {
            let text = host::read_settings(&directory.join(".gitignore")).unwrap_or_default();
            rules.push(parse_rules(directory, &text));
        }
        for (name, kind) in entries {
            let (path, is_directory) = (directory.join(&name), kind == libc::S_IFDIR);
            if name == ".git" {
                self.git_directory(&path);
                continue;
            }
            let is_matched = !is_ignored && {
                let mut verdicts = rules.iter().rev().map(|one| one.matched(&path, is_directory));
                verdicts.find(|verdict| !verdict.is_none()).is_some_and(|found| found.is_ignore())
            };
            if is_matched {
                self.inventory.ignored.insert(self.relative(&path));
            }
            let is_ignored = is_ignored || is_matched;
            if is_ignored && self.overlay_if_large(&path) || !is_directory {
                continue;
            }
            let inner = self.list(&path);
            match inner.iter().any(|(name, _)| name == ".git") {
                true => self.work_tree(&path, is_ignored),
                false => self.directory(&path, inner, rules, is_ignored),
            }
        }
        rules.truncate(outer_rules);
    }

    /// Git's objects and LFS's are in directories named `objects`, beside `HEAD` or in `lfs`.
    fn git_directory(&mut self, directory: &Path) {
        let entries = self.list(directory);
        let is_top = entries.iter().any(|(name, _)| name == "HEAD");
        for (name, _) in entries.into_iter().filter(|(_, kind)| *kind == libc::S_IFDIR) {
            let path = directory.join(&name);
            if name == "objects" && (is_top || directory.ends_with("lfs")) {
                self.overlay_if_large(&path);
            } else if !is_top || name == "modules" || name == "lfs" {
                self.git_directory(&path);
            }
        }
    }

    fn overlay_if_large(&mut self, path: &Path) -> bool {
        let mut from_here = self.must_copy.range(path.to_owned()..);
        let overlay = !from_here.next().is_some_and(|next| next.starts_with(path))
            && !self.masked.covers(path)
            && is_large_and_ours(path)
            && !self.has_tracked(path);
        if overlay {
            self.inventory.overlaid.insert(self.relative(path).into());
        }
        overlay
    }

    fn has_tracked(&self, path: &Path) -> bool {
        let (top, names) = &self.tracked;
        let Ok(path) = path.strip_prefix(top) else { return false };
        // The index is sorted by bytes.
        let start = path.as_os_str();
        let from_here = &names[names.partition_point(|name| name.as_os_str() < start)..];
        let has_start = |name: &&PathBuf| name.as_os_str().as_bytes().starts_with(start.as_bytes());
        from_here.iter().take_while(has_start).any(|name| name.starts_with(path))
    }

    /// The copy reports what cannot be listed.
    fn list(&self, directory: &Path) -> Vec<(OsString, u32)> {
        match self.masked.covers(directory) {
            true => Vec::new(),
            false => tree::list(directory).map_or(Vec::new(), |(_, entries)| entries),
        }
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.original).expect("the walk starts there").into()
    }
}

fn parse_rules(directory: &Path, text: &[u8]) -> Gitignore {
    let mut builder = GitignoreBuilder::new(directory);
    for line in String::from_utf8_lossy(text).lines() {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// Looks at no more than `OVERLAY_ENTRIES` entries. In a user namespace, overlayfs cannot copy up a
/// file whose owner or group is not ours.
fn is_large_and_ours(top: &Path) -> bool {
    let ours = (geteuid().as_raw(), getegid().as_raw());
    let (mut entries, mut bytes) = (0, 0);
    let mut waiting = vec![top.to_owned()];
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if (metadata.uid(), metadata.gid()) != ours {
            return false;
        }
        if entries >= OVERLAY_ENTRIES {
            return true;
        }
        entries += 1;
        if metadata.is_file() {
            bytes += metadata.len();
        } else if metadata.is_dir() {
            let inner = path.read_dir().into_iter().flatten().flatten().take(OVERLAY_ENTRIES);
            waiting.extend(inner.map(|entry| entry.path()));
        }
    }
    bytes >= OVERLAY_BYTES
}
