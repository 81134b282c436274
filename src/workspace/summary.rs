//! What a run's caller is told about its workspace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::manage::names::some_of;

/// The longest list of ignored or withheld paths in a result.
pub const MAX_LISTED: usize = 1000;
/// The same, in a message.
const MAX_NAMED: usize = 10;

/// What a command did to its copy of a repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Changes {
    /// For `safe-cli workspace` and `--workspace`. Null if there was nothing to keep.
    pub id: Option<String>,
    /// From the repository's top. A rename counts with both its names.
    pub changed_files: Vec<String>,
    /// The changed files that git ignores, which no patch has. Where they are over 1,000, a
    /// directory with a `/` at its end stands for those beneath it.
    pub ignored_files: Vec<String>,
    /// The changed paths that stay in the workspace: those that the apply left out, and those that
    /// none can bring. A directory can stand for many here too.
    pub withheld: Vec<String>,
    /// The refs under which the workspace's commits now are in the repository.
    pub refs: Vec<String>,
    /// Null if no patch was asked for, and none is left to apply.
    pub patch_artifact: Option<Patch>,
    pub applied: bool,
    /// The command's own tree, which is kept only if its changes could not be read.
    pub kept_tree: Option<String>,
    /// Files and directories that may hold secrets, and were masked. A grant by name shows one.
    pub hidden: Vec<String>,
    /// Git's own files that the command got without their credentials. A grant by name shows one whole.
    pub redacted: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Patch {
    /// "git-diff".
    pub kind: String,
    pub path: String,
    pub sha256: String,
    pub bytes: u64,
    pub changed_files: Vec<String>,
    pub is_empty: bool,
}

impl Changes {
    /// For a person, if secrets were kept from the command.
    pub fn secrets_note(&self) -> Option<String> {
        let mut parts = Vec::new();
        if !self.hidden.is_empty() {
            parts.push(format!("hidden as possible secrets: {}", some_of(&self.hidden)));
        }
        if !self.redacted.is_empty() {
            parts.push(format!("shown without possible credentials: {}", some_of(&self.redacted)));
        }
        (!parts.is_empty()).then(|| format!("{}; --read PATH grants one", parts.join("; ")))
    }

    /// For a person, if there is work that has not reached the repository's files.
    pub fn whereabouts(&self) -> Option<String> {
        let notes = self.notes(false);
        (!notes.is_empty()).then(|| notes.join("; "))
    }

    /// The sentences of `whereabouts`. With `has_patch`, the reader already knows where that is.
    pub(crate) fn notes(&self, has_patch: bool) -> Vec<String> {
        let mut notes = Vec::from_iter(self.kept_tree.as_ref().map(|tree| {
            format!("the work is in {tree}; run no git or script there before you have read it")
        }));
        let Some(id) = self.id.as_ref().filter(|_| notes.is_empty()) else { return notes };
        let named = |paths: &[String]| some_of(&abridge(paths.iter().map(Path::new), MAX_NAMED));
        if !self.applied {
            let patch = self.patch_artifact.as_ref().filter(|patch| !patch.is_empty && !has_patch);
            notes.extend(
                patch.map(|patch| format!("the work is in {}, for `git apply`", patch.path)),
            );
            if !self.ignored_files.is_empty() {
                notes.push(format!("changed, and ignored by git: {}", named(&self.ignored_files)));
            }
            if !notes.is_empty() || !has_patch && !self.changed_files.is_empty() {
                notes.push(format!("`safe-cli workspace apply {id}` brings the changes over"));
            } else if !has_patch && self.refs.is_empty() && self.withheld.is_empty() {
                notes.push(format!("`safe-cli workspace diff {id}` says what changed"));
            }
        }
        if !self.refs.is_empty() {
            notes.push(format!("its commits are in your repository as {}", some_of(&self.refs)));
        }
        if !self.withheld.is_empty() {
            notes.push(format!(
                "not brought over: {}; `safe-cli workspace diff {id}` says more",
                named(&self.withheld)
            ));
        }
        notes
    }
}

/// At most `most` names for `paths`, unless more than that are at the top.
pub fn abridge<'a>(paths: impl Iterator<Item = &'a Path> + Clone, most: usize) -> Vec<String> {
    let cut = |path: &Path, depth: usize| {
        let above: PathBuf = path.iter().take(depth).collect();
        if above == path { path.to_owned() } else { above.join("") }
    };
    let mut best = BTreeSet::new();
    let deepest = paths.clone().map(|path| path.iter().count()).max().unwrap_or(0);
    for depth in 1..=deepest {
        let names: BTreeSet<_> = paths.clone().map(|path| cut(path, depth)).collect();
        if names.len() > most && depth > 1 {
            break;
        }
        best = names;
    }
    best.iter().map(|path| path.to_string_lossy().into()).collect()
}
