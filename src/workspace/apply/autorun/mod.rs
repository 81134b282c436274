//! Finds the changes that would make the host run something unasked.

mod links;
mod names;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use self::links::Links;
use super::ignored::Sources;
use super::place::Directory;
use super::trees::Failure;
use crate::workspace::record::{Change, Entry, Record};

/// Each pattern's names.
type Patterns = Vec<Vec<&'static str>>;

static AUTORUN: LazyLock<Patterns> =
    LazyLock::new(|| names::AUTORUN.iter().flat_map(|(list, _reason)| parse(list)).collect());
static INERT: LazyLock<Patterns> = LazyLock::new(|| parse(names::INERT));

/// What makes a directory a git directory, and what in it names programs.
const GIT_STRUCTURE: [&str; 3] = ["HEAD", "objects", "refs"];
const GIT_CONTROL: [&str; 4] = ["config", "config.worktree", "hooks", "commondir"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Match {
    No,
    /// The path is a directory such as `.github`, which can hold a match.
    Above,
    Yes,
}

pub fn find(
    record: &Record,
    repository: &Directory,
    sources: &Sources,
    changes: &[Change],
) -> Result<BTreeSet<PathBuf>, Failure> {
    let links = Links::find(record, repository, sources, changes);
    let in_git_directories = in_bare_git_directories(repository, changes)?;
    let is_autorun = |change: &&Change| {
        let has_link = [change.old, change.new].iter().flatten().any(Entry::is_link);
        let runs_as = |name: &Path| match matches(name) {
            Match::Above => has_link,
            found => found == Match::Yes,
        };
        runs_as(&change.path)
            || links.other_names(&change.path).any(|name| runs_as(&name))
            || links.would_redirect(change)
    };
    let found = changes.iter().filter(is_autorun).map(|change| change.path.clone());
    Ok(found.chain(in_git_directories).collect())
}

fn parse(list: &'static str) -> Patterns {
    list.split_whitespace().map(|pattern| pattern.split('/').collect()).collect()
}

fn matches(path: &Path) -> Match {
    // Both conversions together fold as a file system does, with `ſ` for `s`.
    let folded = path.to_string_lossy().to_uppercase().to_lowercase();
    let all: Vec<_> = folded.split('/').collect();
    let is_package = |name: &&str| names::PACKAGES.split(' ').any(|package| package == *name);
    let own = &all[..all.iter().position(is_package).unwrap_or(all.len())];
    let mut found = Match::No;
    for (start, name) in own.iter().enumerate().filter(|(_, name)| may_match(name)) {
        for pattern in AUTORUN.iter().filter(|pattern| is_like(name, pattern[0])) {
            if starts_with(&own[start..], pattern) {
                return if is_inert(&all[start..]) { Match::No } else { Match::Yes };
            }
            if pattern
                .get(..all.len() - start)
                .is_some_and(|first| starts_with(&all[start..], first))
            {
                found = Match::Above;
            }
        }
    }
    found
}

/// A shortcut: most names have no leading dot, and few patterns fit those.
fn may_match(name: &str) -> bool {
    static UNDOTTED: LazyLock<Vec<&str>> = LazyLock::new(|| {
        AUTORUN.iter().map(|pattern| pattern[0]).filter(|first| !first.starts_with('.')).collect()
    });
    name.starts_with('.') || UNDOTTED.iter().any(|pattern| is_like(name, pattern))
}

/// `names` start with a match.
fn is_inert(names: &[&str]) -> bool {
    let last = &names[names.len() - 1..];
    INERT.iter().any(|pattern| match pattern.len() {
        1 => starts_with(last, pattern),
        length => {
            starts_with(names, pattern) && !names[length..].iter().any(|name| may_match(name))
        }
    })
}

fn starts_with(names: &[&str], pattern: &[&str]) -> bool {
    names.len() >= pattern.len() && names.iter().zip(pattern).all(|(name, it)| is_like(name, it))
}

fn is_like(name: &str, pattern: &str) -> bool {
    let (first, pattern_first) = (name.as_bytes().first(), pattern.as_bytes()[0]);
    if pattern_first != b'*' && first != Some(&pattern_first) {
        return false;
    }
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => name == pattern,
    }
}

/// Git obeys the config and hooks of any directory that looks like a git directory, as soon as a
/// shell's prompt runs it there. One that is named `.git` has been vetted with the run.
fn in_bare_git_directories(
    repository: &Directory,
    changes: &[Change],
) -> Result<Vec<PathBuf>, Failure> {
    let mut parts = HashMap::<&Path, Vec<(&str, &Change)>>::new();
    for change in changes.iter().filter(|change| !change.path.iter().any(|name| name == ".git")) {
        for above in change.path.ancestors() {
            let Some((directory, name)) = above.parent().zip(above.file_name()) else { continue };
            let mut known = GIT_STRUCTURE.iter().chain(&GIT_CONTROL);
            if let Some(part) = known.find(|part| name.eq_ignore_ascii_case(part)) {
                parts.entry(directory).or_default().push((part, change));
            }
        }
    }
    let mut found = Vec::new();
    for (directory, changed) in parts {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for part in GIT_STRUCTURE.into_iter().chain(GIT_CONTROL) {
            let path = directory.join(part);
            let exists = repository.stat(&path).map_err(Failure::at(&path))?.is_some();
            before.extend(exists.then_some(part));
            let is_made =
                changed.iter().any(|(name, change)| *name == part && change.new.is_some());
            after.extend((exists || is_made).then_some(part));
        }
        if is_obeyed(&after) {
            let is_new = !is_obeyed(&before);
            let risky = changed.iter().filter(|(part, change)| {
                change.new.is_some() && (is_new || GIT_CONTROL.contains(part))
            });
            found.extend(risky.map(|(_, change)| change.path.clone()));
        }
    }
    Ok(found)
}

fn is_obeyed(parts: &[&str]) -> bool {
    let has = |part: &&str| parts.contains(part);
    has(&"HEAD") && has(&"commondir")
        || GIT_STRUCTURE.iter().all(has) && GIT_CONTROL.iter().any(has)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_at_any_depth_and_in_any_case() {
        let all = |paths: &str, expected| {
            for path in paths.split_whitespace() {
                assert_eq!(matches(path.as_ref()), expected, "{path}");
            }
        };
        all(".envrc a/b/.ENVRC .vſcode/tasks.json x.code-workspace mise.local.toml", Match::Yes);
        all(".github/hooks/a.json .claude/node_modules/x .claude/rules/.envrc", Match::Yes);
        all(".github a/.config mise", Match::Above);
        all("Makefile .github/workflows/ci.yml .claude/CLAUDE.md .cursor/rules/a.mdc", Match::No);
        all("node_modules/a/.vscode/tasks.json envrc promise.toml mise/main.rs", Match::No);
    }
}
