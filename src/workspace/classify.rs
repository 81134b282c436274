//! Decides what kind of change each is: to a source, an ignored file, git's own data, or a path that
//! no apply may change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::record::{Change, Class};
use super::{Error, at, compare};
use crate::confined_git::Git;
use crate::host::{self, Caller, tree};
use crate::planner::{self, GitDirectories, Obeyed};

/// Sets the class of each change. `run` is the run's directory.
pub fn classify(
    caller: &Caller,
    git: &Git,
    manifest: &Manifest,
    run: &Path,
    changes: &mut [Change],
) -> Result<(), Error> {
    let root = &manifest.trees[0].layers.original;
    let paths = changes.iter().map(|change| &*change.path);
    let in_work_tree = paths.filter(|path| path.is_relative() && !path.iter().any(is_git));
    let known = manifest.repositories.iter().map(|repository| &*repository.work_tree);
    let obeyed = Obeyed::around(caller, root, known, in_work_tree)
        .map_err(|error| Error(error.to_string()))?;
    let mut unsure = Vec::new();
    for change in changes {
        match known_class(manifest, &obeyed, change) {
            Some(class) => change.class = class,
            None => unsure.push(change),
        }
    }
    // Each repository has its own ignore rules alone.
    let mut by_repository: BTreeMap<&Path, Vec<&mut Change>> = BTreeMap::new();
    for change in unsure {
        let tops = manifest.repositories.iter().map(|repository| &*repository.work_tree);
        let is_above = |top: &&Path| change.path.parent().is_some_and(|dir| dir.starts_with(top));
        let top = tops.filter(is_above).filter(|top| !manifest.ignored.covers(top)).max();
        by_repository.entry(top.unwrap_or(Path::new(""))).or_default().push(change);
    }
    for (number, (top, changes)) in by_repository.into_iter().enumerate() {
        let rules = run.join(format!("rules-{number}"));
        tree::remove(&rules);
        ask_git(caller, git, manifest, top, &rules, changes)?;
    }
    Ok(())
}

/// `None` if it depends on the ignore rules that the command left.
fn known_class(manifest: &Manifest, obeyed: &Obeyed, change: &Change) -> Option<Class> {
    let Change { path, old, .. } = change;
    let work_tree = &manifest.trees[0];
    let was = work_tree.files.get(path.as_os_str());
    let git_directory =
        path.ancestors().filter(|above| above.file_name().is_some_and(is_git)).last();
    Some(if path.is_absolute() || git_directory.is_some() {
        let was_there = git_directory.is_none_or(|directory| {
            path.is_absolute()
                || directory != path && work_tree.files.contains_key(directory.as_os_str())
        });
        if was_there && !is_obeyed(path) { Class::Git } else { Class::Protected }
    } else if is_protected(manifest, obeyed, change) {
        Class::Protected
    } else if work_tree.layers.is_overlaid(path) {
        Class::Ignored
    } else if was.is_some_and(|was| was.is_tracked)
        || old.is_some() && !manifest.ignored.covers(path)
    {
        Class::Source
    } else {
        return None;
    })
}

/// A link in place of a directory would also replace each protected path beneath it.
fn is_protected(
    manifest: &Manifest,
    obeyed: &Obeyed,
    Change { path, old, new, .. }: &Change,
) -> bool {
    let path = manifest.trees[0].layers.original.join(path);
    let is_link = new.is_some_and(|new| new.is_link());
    let removes_directory =
        old.is_some_and(|old| old.is_dir()) && !new.is_some_and(|new| new.is_dir());
    manifest.protected.covers(&path)
        || obeyed.covers(&path)
        || is_link && manifest.protected.iter().any(|inner| inner.starts_with(&path))
        || obeyed.beneath(&path).any(|inner| is_link || removes_directory && inner.exists())
}

/// Whether this file in a git directory has settings or hooks.
fn is_obeyed(path: &Path) -> bool {
    let in_git_directory = || path.iter().rev().take_while(|name| !is_git(name));
    !in_git_directory().any(|name| name == "refs")
        && (path.parent().is_some_and(|parent| parent.ends_with("hooks"))
            || path.ends_with("config")
            || path.ends_with("config.worktree"))
}

/// Whether `path` is one of the files that together hold a repository's refs in that format.
pub fn is_in_reftable(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with("reftable"))
}

/// Also as a file system that ignores case, or Windows, would read it.
pub fn is_git(name: &OsStr) -> bool {
    let mut parts = name.as_bytes().split(|byte| b"\\:".contains(byte));
    parts.any(|part| {
        let end = part.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
        [&b".git"[..], b"git~1"].iter().any(|git| part[..end].eq_ignore_ascii_case(git))
    })
}

/// Git reads the command's `.gitignore` files in `rules`, a tree that holds nothing else, since it
/// would wait for ever at a FIFO of that name.
fn ask_git(
    caller: &Caller,
    git: &Git,
    manifest: &Manifest,
    top: &Path,
    rules: &Path,
    changes: Vec<&mut Change>,
) -> Result<(), Error> {
    let layers = &manifest.trees[0].layers;
    let name =
        |change: &Change| PathBuf::from(change.path.strip_prefix(top).unwrap_or(&change.path));
    let mut directories = BTreeSet::new();
    for change in &changes {
        let name = name(change);
        let _ = name
            .ancestors()
            .skip(1)
            .try_for_each(|above| directories.insert(above.to_owned()).then_some(()));
    }
    fs::create_dir(rules).map_err(at(rules))?;
    for directory in directories {
        let file = layers.copy().join(top).join(&directory).join(".gitignore");
        let regular =
            compare::open(&file).ok().filter(|file| file.metadata().is_ok_and(|m| m.is_file()));
        if let Some(opened) = regular {
            let text = host::read_at_most(opened, 16 << 20).map_err(at(&file))?;
            let directory = rules.join(directory);
            fs::create_dir_all(&directory).map_err(at(&directory))?;
            fs::write(directory.join(".gitignore"), text).map_err(at(&directory))?;
        }
    }

    // Without the prefix, a name that starts with a colon would be pathspec magic.
    let query = |change: &Change| {
        let is_directory = change.old.iter().chain(&change.new).all(|entry| entry.is_dir());
        let end: &[u8] = if is_directory { b"/\0" } else { b"\0" };
        [b"./", name(change).as_os_str().as_bytes(), end].concat()
    };
    let original = layers.original.join(top);
    let excludes =
        planner::excludes(caller, &original, GitDirectories::at(caller, &original).as_ref());
    let mut check = git.command(["check-ignore", "--no-index", "-z", "--stdin"]);
    check.empty_repository(false, &excludes).read(rules).current_dir(rules);
    check.limit_matching(changes.len());
    let input: Vec<_> = changes.iter().flat_map(|change| query(change)).collect();
    let output = check.env("GIT_WORK_TREE", rules).run_accepting(&[0, 1], &input)?;
    let ignored: HashSet<_> = output.split_inclusive(|&byte| byte == 0).collect();
    for change in changes {
        change.class =
            if ignored.contains(&*query(change)) { Class::Ignored } else { Class::Source };
    }
    Ok(())
}
