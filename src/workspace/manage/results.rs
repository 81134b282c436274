//! What `safe-cli workspace --json` prints, and the libraries return.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The one object that a `workspace` command prints.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "safe-cli workspace --json")]
pub struct Reply {
    /// 1.
    pub schema_version: u32,
    /// From `list`, the newest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspaces: Option<Vec<Summary>>,
    /// From `diff`. With `--name-status` its patch is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    /// From `apply` and `undo`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// From `remove`, even if it failed for another id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Vec<Removed>>,
    /// Empty after a success. Only `remove` can have several.
    pub errors: Vec<Failure>,
}

/// Why a command did not do what it was asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// For a program to branch on.
    pub code: Code,
    /// For a person.
    pub message: String,
}

/// The kind of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// No workspace has that id.
    NotFound,
    /// Another command has the workspace. It is free again when that has ended.
    InUse,
    /// The repository has been moved or removed.
    RepositoryMissing,
    /// The workspace has the only copy of some of your own work, so only a forced `remove` takes it.
    OnlyCopy,
    /// Anything else, such as a conflict with an edit of yours.
    #[serde(other)]
    Failed,
}

/// One kept workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// What the other commands and `--workspace` take.
    pub id: String,
    /// Whether its changes have reached the repository.
    pub state: State,
    /// The time of the last run, apply or undo, in RFC 3339 form.
    pub last_used: String,
    /// What it takes on disk.
    pub bytes: u64,
    /// How many paths an apply would change.
    pub pending: u64,
    /// How many paths have been applied, and can be undone.
    pub applied: u64,
    /// The refs that have its commits.
    pub refs: Vec<Ref>,
    /// The name of the last run's program. Null if the workspace has no readable record.
    pub program: Option<String>,
    /// The top of its repository. Null if the workspace has no readable record.
    pub repository: Option<String>,
    /// Where it is in the cache.
    pub directory: String,
}

/// How far a workspace's changes have come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// A command is using it.
    Running,
    /// It has changes, and the repository has none of them.
    Pending,
    /// The repository has all of its changes.
    Applied,
    /// The repository has some of its changes.
    PartlyApplied,
    /// It has no file to apply. It may have commits.
    NoChanges,
    /// Its record cannot be read, or the changes of its last run could not be.
    Damaged,
}

/// A branch, tag, stash or detached `HEAD` that a run made or moved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ref {
    /// The submodule or nested repository that has it. It is empty for the repository itself.
    pub work_tree: String,
    /// Such as `refs/safe-cli/ID/heads/fix`.
    pub name: String,
    /// The id of the object that it names.
    pub object: String,
}

/// What is pending in a workspace, and if no source file is, what its last apply brought.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// The source files and links among the changes, for `git apply`. JSON has it in base 64.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    #[schemars(with = "String")]
    pub patch: Vec<u8>,
    /// The patch is that of the last apply, so the repository has it already.
    pub is_applied: bool,
    /// Every path, whether the patch shows it or not.
    pub changes: Vec<Change>,
    /// The pending paths that tools run on their own. An apply leaves them, and `git apply` does
    /// not. It is empty if the repository cannot be read.
    pub autorun: Vec<String>,
    /// The refs that have the workspace's commits.
    pub refs: Vec<Ref>,
}

/// What happened to one path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// From the repository's top. It is absolute in a git directory outside the work tree.
    pub path: String,
    /// It decides whether the patch has the change, and whether an apply brings it.
    pub class: Class,
    /// `st_mode` before, with the type. Null if the path was added.
    pub old_mode: Option<u32>,
    /// `st_mode` afterwards. Null if the path was deleted.
    pub new_mode: Option<u32>,
    /// The last apply brought it. Otherwise it is pending.
    pub is_applied: bool,
}

/// The kind of path that changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// Tracked, or at least not ignored. It is in the patch, and is applied.
    Source,
    /// Git ignores it. It is applied, and is not in the patch.
    Ignored,
    /// Git's own objects, refs and index. They serve later runs, and are never applied.
    Git,
    /// Git on the host would obey it, or the policy denies it. It is never applied.
    Protected,
}

/// What an apply or an undo did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// The top of the repository.
    pub repository: String,
    /// The paths that were changed there.
    pub changed_files: Vec<String>,
    /// Left pending, since tools run them on their own. The option `autorun` brings them.
    pub autorun: Vec<String>,
    /// Ignored paths that were left, since they have changed in the repository too.
    pub ignored_conflicts: Vec<String>,
    /// Changed in the workspace, and never applied.
    pub protected: Vec<String>,
    /// After an undo, the directory with each version of yours that no undo brings back, if there is any.
    pub saved: Option<String>,
    /// How many paths a further apply could change.
    pub pending: u64,
    /// The refs that have the workspace's commits. Neither command touches them.
    pub refs: Vec<Ref>,
}

/// A workspace that is gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Removed {
    /// The id that it had.
    pub id: String,
    /// The refs that went with it. Git keeps their objects until it prunes them.
    pub refs: Vec<Ref>,
    /// Why refs of the workspace may remain.
    pub warning: Option<String>,
}

fn to_base64<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}
