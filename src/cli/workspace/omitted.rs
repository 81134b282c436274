//! Names the changes that a git patch has no form for.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::text;
use crate::text::quoted;
use crate::workspace::manage::names::{count, first_of, some_of};
use crate::workspace::manage::{Change, Class, Diff};

/// The modes that a file or directory gets from git under the usual umasks.
const USUAL_MODES: [u32; 4] = [0o644, 0o664, 0o755, 0o775];

pub fn sentences(diff: &Diff) -> Vec<String> {
    let mut sentences = Vec::new();
    if diff.is_applied {
        sentences.push("no source file is pending, so this is the patch of the last apply".into());
    }
    for (is_applied, verb) in [(true, "that apply also brought"), (false, "apply also brings")] {
        let of_class = |class| -> Vec<_> {
            let changes = diff.changes.iter().filter(|change| change.is_applied == is_applied);
            changes.filter(|change| change.class == class).collect()
        };
        let source = of_class(Class::Source);
        let lists = [
            ("ignored files", by_directory(&of_class(Class::Ignored))),
            ("modes", source.iter().filter_map(|change| unusual_mode(change)).collect()),
            ("empty directories", empty_directories(&source)),
        ];
        for (what, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            sentences.push(format!("{verb} {what}: {}", first_of(names.into_iter())));
        }
    }
    if !diff.autorun.is_empty() {
        let names = some_of(&diff.autorun);
        sentences.push(format!("only apply --autorun brings what tools run on their own: {names}"));
    }
    let protected = diff.changes.iter().filter(|change| change.class == Class::Protected);
    let protected: Vec<_> = protected.map(|change| &change.path).collect();
    if !protected.is_empty() {
        sentences.push(format!(
            "apply leaves what git would obey or the policy denies: {}",
            some_of(&protected)
        ));
    }
    if !diff.refs.is_empty() {
        sentences.push(format!("the commits are in {}", text::refs(&diff.refs)));
    }
    sentences
}

pub fn is_directory(mode: Option<u32>) -> bool {
    mode.is_some_and(|mode| mode & libc::S_IFMT == libc::S_IFDIR)
}

/// For each name at the repository's top, the deepest path that has all the changes beneath it.
fn by_directory(changes: &[&Change]) -> Vec<String> {
    let mut groups = BTreeMap::new();
    for path in changes.iter().map(|change| Path::new(&change.path)) {
        let (common, paths) = groups.entry(path.iter().next()).or_insert((path, Vec::new()));
        *common = common.ancestors().find(|above| path.starts_with(above)).unwrap_or(path);
        paths.push(path);
    }
    let name = |(common, paths): (_, Vec<_>)| match paths.len() {
        1 => quoted(common),
        _ => format!("{}/ ({})", quoted(common), text::paths(count(paths.into_iter()))),
    };
    groups.into_values().map(name).collect()
}

/// A patch says only whether a file is executable.
fn unusual_mode(change: &Change) -> Option<String> {
    let new = change.new_mode.filter(|mode| mode & libc::S_IFMT != libc::S_IFLNK)?;
    let is_usual = |mode: u32| USUAL_MODES.contains(&(mode & 0o7777));
    let is_shown = match change.old_mode.filter(|old| (old ^ new) & libc::S_IFMT == 0) {
        None => is_usual(new),
        Some(old) => old == new || (old ^ new == 0o111 && !is_directory(Some(new))),
    };
    (!is_shown).then(|| format!("{} ({:o})", quoted(change.path.as_ref()), new & 0o7777))
}

/// Those that were made or removed with no source file beneath them.
fn empty_directories(changes: &[&Change]) -> Vec<String> {
    let parents = changes.iter().filter_map(|change| Path::new(&change.path).parent());
    let parents: HashSet<_> = parents.collect();
    let name = |change: &&Change| {
        let path = Path::new(&change.path);
        match (is_directory(change.old_mode), is_directory(change.new_mode)) {
            _ if parents.contains(path) => None,
            (false, true) => Some(format!("{}/", quoted(path))),
            (true, false) => Some(format!("{}/ (removed)", quoted(path))),
            _ => None,
        }
    };
    changes.iter().filter_map(name).collect()
}
