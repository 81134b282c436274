//! Chooses the refs that come back, and their names beneath `refs/safe-cli/ID/`.

use std::collections::{BTreeMap, HashSet};

use super::Repository;
use super::storage::Refs;
use crate::workspace::Error;

/// These hold no work of the command's: our own, copies of another repository's, and git's marks.
const SKIPPED: [&str; 5] = ["safe-cli", "remotes", "prefetch", "bisect", "rewritten"];
/// The first parts of our own names. A ref that would collide with them keeps its `refs/`.
const RESERVED: [&str; 6] = ["HEAD", "stash", EARLIER, "worktrees", "main-worktree", "refs"];
/// Has a ref, named by its id, for each commit that came back and that no other ref leads to any more.
pub const EARLIER: &str = "earlier";

/// Each takes two files in the user's repository.
const MAX_REFS: usize = 10_000;

pub struct Wanted {
    pub id: String,
    /// A stash's message.
    pub message: Option<Vec<u8>>,
}

/// The refs that the command made or moved. `recorded` has the id of each name from earlier runs.
pub fn changed(
    repository: &Repository,
    before: &Refs,
    after: &Refs,
    recorded: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Wanted>, Error> {
    let mut wanted = BTreeMap::new();
    for (name, id) in after.values.iter().filter(|(name, id)| before.values.get(*name) != Some(id))
    {
        let Some(short) = short_name(repository, &as_text(name)) else { continue };
        if !is_valid(&short) || !repository.is_id(id) {
            return Err(Error(format!("the ref {} is damaged", name.escape_ascii())));
        }
        wanted.insert(short, Wanted { id: id.clone(), message: None });
    }

    // An entry keeps its number, though later runs push others on top of it.
    let imported = recorded.iter().filter(|(name, _)| name.starts_with("stash/")).map(|(_, id)| id);
    let mut seen: HashSet<_> = before.stashes.iter().map(|(id, _)| id).chain(imported).collect();
    let free = (0..).map(|n| format!("stash/{n}")).filter(|name| !recorded.contains_key(name));
    for ((id, message), name) in after.stashes.iter().filter(|(id, _)| seen.insert(id)).zip(free) {
        if !repository.is_id(id) {
            return Err(Error("the list of stashes is damaged".into()));
        }
        wanted.insert(name, Wanted { id: id.clone(), message: Some(message.clone()) });
    }
    wanted.retain(|name, wanted| recorded.get(name) != Some(&wanted.id));
    if wanted.len() > MAX_REFS {
        return Err(Error(format!("the command made or moved over {MAX_REFS} refs")));
    }
    Ok(wanted)
}

/// The record is JSON, so a byte that is not UTF-8 becomes `%XX`.
fn as_text(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    text
}

/// `None` for a ref that does not come back.
fn short_name(repository: &Repository, name: &str) -> Option<String> {
    let linked = name.strip_prefix("worktrees/").and_then(|rest| rest.split_once('/'));
    let (worktree, inner) =
        linked.map_or((None, name), |(worktree, inner)| (Some(worktree), inner));
    let rest = inner.strip_prefix("refs/");
    let first = rest.and_then(|rest| rest.split('/').next());
    if first.map_or(inner != "HEAD", |first| SKIPPED.contains(&first)) {
        return None;
    }
    let own = repository.linked_name().map(|name| as_text(name.as_encoded_bytes()));
    Some(match rest.zip(first) {
        None if worktree == own.as_deref() => "HEAD".into(),
        None if worktree.is_none() => "main-worktree/HEAD".into(),
        Some((rest, first)) if worktree.is_none() && !RESERVED.contains(&first) => rest.into(),
        _ => name.into(),
    })
}

/// The rules of `git check-ref-format`.
fn is_valid(name: &str) -> bool {
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    !(name.contains(|letter: char| letter.is_ascii_control() || " ~^:?*[\\".contains(letter))
        || name.contains("..")
        || name.contains("@{")
        || name.ends_with('.')
        || name.split('/').any(is_bad_part))
}

/// Whether one name is a directory of the other, so that both cannot exist.
pub fn collides<T>(name: &str, others: &BTreeMap<String, T>) -> bool {
    let directory = format!("{name}/");
    name.match_indices('/').any(|(end, _)| others.contains_key(&name[..end]))
        || others
            .range(directory.clone()..)
            .next()
            .is_some_and(|(next, _)| next.starts_with(&directory))
}
