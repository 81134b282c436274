//! A copy of a repository for a command to change, and what is kept of it afterwards.
//!
//! `snapshot` builds the copy, with `overlay` for what is large and ignored. Once the command is
//! dead, `collect` reduces it to a `record` of what changed, in the `store`. From that come the
//! `patch`, the `refs` that bring commits back, and `apply`. A `Workspace` leads one run through
//! these steps, `recovery` finishes them for a process that was killed, and `manage` is behind
//! `safe-cli workspace`.

mod apply;
mod blob;
mod classify;
mod collect;
mod compare;
mod contents;
mod copy;
mod draft;
mod expiry;
mod host_store;
mod index;
mod inventory;
mod layers;
mod lfs;
pub mod manage;
mod manifest;
pub mod overlay;
mod patch;
mod record;
mod recovery;
mod refs;
mod repo;
mod restore;
mod run;
mod scan;
mod secrets;
mod snapshot;
mod staged;
mod store;
mod summary;
mod view;

pub use repo::{Repo, Source};
pub use run::Workspace;
pub use summary::{Changes, Patch};
pub use view::View;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use self::record::Class;
use self::store::{Kept, PATCH};
use crate::confined_git::{self, Git};
use crate::host::{self, Caller, tree};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<tree::Failure> for Error {
    fn from((path, error): tree::Failure) -> Self {
        at(&path)(error)
    }
}

impl From<confined_git::Error> for Error {
    fn from(error: confined_git::Error) -> Self {
        Self(error.to_string())
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| Error(format!("{}: {}", path.display(), host::describe(&error)))
}

/// A git that no command in `repository` can have written.
fn find_git(caller: &Caller, repository: &Path) -> Result<Git, Error> {
    Ok(Git::find(caller, |path| path.starts_with(repository))?)
}

/// Makes the workspace's patch agree with its pending changes. `None` if no patch would hold any.
fn refresh_patch(caller: &Caller, kept: &mut Kept) -> Result<Option<PathBuf>, Error> {
    let git = find_git(caller, &kept.record.repository)?;
    write_patch(caller, &git, kept)
}

fn write_patch(caller: &Caller, git: &Git, kept: &mut Kept) -> Result<Option<PathBuf>, Error> {
    let (draft, path) = (kept.directory.join("patch.new"), kept.directory.join(PATCH));
    if !path.exists() {
        if kept.record.pending.iter().all(|change| change.class != Class::Source) {
            return Ok(None);
        }
        collect::store_old_contents(kept)?;
        let _ = fs::remove_file(&draft);
        let written = patch::write(caller, git, kept, &kept.record.pending, &draft);
        written.map_err(|error| {
            let _ = fs::remove_file(&draft);
            Error(format!("making the patch failed: {error}"))
        })?;
        fs::rename(&draft, &path).map_err(at(&path))?;
    }
    Ok((path.metadata().map_err(at(&path))?.len() > 0).then_some(path))
}
