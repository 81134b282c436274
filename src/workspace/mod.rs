//! A copy of a repository for a command to change, and the patch of what it changed.
//!
//! It is a real copy. An unprivileged overlay would be ready at once, but it cannot rename a
//! directory, refuses submounts and other owners' files, and shows the host's later edits.

pub mod apply;
mod blob;
mod changes;
mod contents;
mod copy;
mod host_store;
mod index;
mod layers;
mod ledger;
pub mod overlay;
mod lfs;
mod patch;
pub mod expiry;
mod layers;
mod ledger;
mod old_apply;
mod record;
mod refs;
mod repo;
mod secrets;
mod store;
mod view;

pub use repo::Repo;
pub use view::View;

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::changes::Change;
use self::copy::Manifest;
use self::ledger::Ledger;
use crate::confined_git;
use crate::host::{self, Caller};
use crate::host::{Destination, tree};
use crate::resolve::{GitDirectories, Prepared};
use crate::text::quoted;

/// In a workspace that a command may have worked in. Any other is removed once nobody holds it.
const USED: &str = "used";
/// How many paths a message lists. The result has them all.
const MAX_NAMED: usize = 10;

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

/// What a command did to its copy of a repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Changes {
    /// From the repository's top. A rename counts with both its names.
    pub changed_files: Vec<String>,
    /// Null if no patch was asked for, and none is left to apply or holds a deleted file.
    pub patch_artifact: Option<Patch>,
    pub applied: bool,
    /// The command's own tree, which is kept only if no patch could be made of it.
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
        let list = |paths: &[String]| {
            let mut names: Vec<_> =
                paths.iter().take(MAX_NAMED).map(|path| quoted(path.as_ref())).collect();
            if paths.len() > MAX_NAMED {
                names.push(format!("and {} more", paths.len() - MAX_NAMED));
            }
            names.join(", ")
        };
        let mut parts = Vec::new();
        if !self.hidden.is_empty() {
            parts.push(format!("hidden as possible secrets: {}", list(&self.hidden)));
        }
        if !self.redacted.is_empty() {
            parts.push(format!("shown without possible credentials: {}", list(&self.redacted)));
        }
        (!parts.is_empty()).then(|| format!("{}; --read PATH grants one", parts.join("; ")))
    }

    /// For a person, if there is work that has not reached the repository.
    pub fn whereabouts(&self) -> Option<String> {
        let patch = self.patch_artifact.as_ref().filter(|patch| !patch.is_empty && !self.applied);
        let patch = patch.map(|patch| format!("the work is in {}, for `git apply`", patch.path));
        patch.or(self.kept_tree.as_ref().map(|tree| {
            format!("the work is in {tree}; run no git or script there before you have read it")
        }))
    }
}

pub struct Workspace {
    place: PathBuf,
    _held: Flock<File>,
    view: View,
    manifest: Manifest,
    ledger: Ledger,
    kept_out: HashSet<PathBuf>,
    wanted: Option<Destination>,
    changes: Vec<Change>,
    summary: Changes,
}

impl Workspace {
    fn create(caller: &Caller, repo: Repo, prepared: &mut Prepared) -> Result<Self, Error> {
        let (place, held) = make_place(&caller.cache_directory().join("workspaces"))?;
        let created = Self::fill(caller, repo, prepared, place.clone(), held);
        created.map_err(|error| {
            tree::remove(&place);
            Error(format!("making the workspace failed: {error}"))
        })
    }

    fn fill(
        caller: &Caller,
        repo: Repo,
        prepared: &mut Prepared,
        place: PathBuf,
        held: Flock<File>,
    ) -> Result<Self, Error> {
        let root = &*repo.root;
        let git = GitDirectories::at(caller, root);
        let view = View::new(root, git.as_ref(), prepared, &place)?;
        if !prepared.tree.writable(root) {
            return Err(Error("the policy denies the repository".into()));
        }
        let masked = view.masked(prepared);
        let copies = view.0.iter().map(|[original, copy]| copy::tree(original, copy, &masked));
        let manifest = copies.collect::<Result<Vec<_>, _>>()?.swap_remove(0);
        let redacted = repo.secrets.redact(caller, &repo.git, &view)?;
        repo.secrets.exclude_hidden(&view);
        let name =
            |path: &PathBuf| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into();
        let hidden = repo.secrets.hidden.iter().filter(|path| masked.contains(*path));
        let summary = Changes {
            hidden: hidden.map(name).collect(),
            redacted: redacted.iter().map(name).collect(),
            ..Changes::default()
        };

        let mut kept_out = view.protected(prepared);
        kept_out.extend(redacted);
        // A denied path that does not exist has no mask, and the patch must not create it.
        kept_out.extend(prepared.denies.all().map(|(_, found)| found.path.clone()));

        let copied_git = git.as_ref().and_then(|git| view.copy_of(&git.own));
        let ledger = Ledger::open(
            caller,
            repo.git,
            place.join("ledger"),
            &view.0[0],
            git.as_ref().filter(|_| copied_git.is_some()),
            copied_git.as_deref(),
        )?;
        view.show(prepared)?;
        // A file system's clock ticks slowly, and an edit must not get the time of the copying.
        let (used, last) = (place.join(USED), manifest.values().map(|was| was.copy.changed).max());
        for _ in 0..2000 {
            let about = fs::write(&used, "\n").and_then(|()| used.metadata()).map_err(at(&used))?;
            if Some((about.ctime(), about.ctime_nsec())) > last {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self {
            place,
            _held: held,
            view,
            manifest,
            ledger,
            kept_out,
            wanted: repo.patch,
            changes: Vec::new(),
            summary,
        })
    }

    pub fn tree(&self) -> &Path {
        &self.view.0[0][1]
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// A file here outlives the workspace.
    pub fn keep(&self, name: &str, contents: &[u8]) -> Result<String, Error> {
        let path = self.place.join(name);
        fs::write(&path, contents).map_err(at(&path)).and(Ok(path.to_string_lossy().into()))
    }

    /// Once the command is dead: makes the patch, and writes it where it is wanted, or else keeps it here.
    pub fn export(&mut self) -> Result<(), Error> {
        let [original, copy] = &self.view.0[0];
        self.summary.kept_tree = Some(copy.to_string_lossy().into());
        let is_kept_out = |path: &Path| {
            original.join(path).ancestors().any(|above| self.kept_out.contains(above))
        };
        let failed = |error| Error(format!("making the patch failed: {error}"));
        self.changes = changes::find([original, copy], &self.manifest, &self.ledger, is_kept_out)
            .map_err(failed)?;
        self.summary.changed_files =
            self.changes.iter().map(|change| change.path.to_string_lossy().into()).collect();
        let text = if self.changes.is_empty() {
            Vec::new()
        } else {
            self.ledger.patch(&self.changes).map_err(failed)?
        };

        let written = self.wanted.take().map(|file| {
            let path = file.path();
            file.write_bytes(text.as_slice(), true)
                .map_err(at(&path))
                .and(Ok(path.to_string_lossy().into()))
        });
        let path = match &written {
            Some(Ok(path)) => Some(String::clone(path)),
            _ if text.is_empty() => None,
            _ => Some(self.keep("changes.patch", &text)?),
        };
        self.summary.kept_tree = None;
        self.summary.patch_artifact = path.map(|path| Patch {
            kind: "git-diff".into(),
            path,
            sha256: hex::encode(Sha256::digest(&text)),
            bytes: text.len() as u64,
            changed_files: self.summary.changed_files.clone(),
            is_empty: text.is_empty(),
        });
        written
            .transpose()
            .map(drop)
            .map_err(|error| Error(format!("writing the patch failed: {error}")))
    }

    /// After an `export` that succeeded.
    pub fn apply(&mut self) -> Result<(), Error> {
        old_apply::apply(&self.view.0[0], &self.changes)
            .map_err(|error| Error(format!("nothing was applied: {error}")))?;
        self.summary.applied = true;
        // It may hold the last copy of what it deletes.
        let deletes = self.changes.iter().any(|change| change.new.is_none());
        if !deletes && fs::remove_file(self.place.join("changes.patch")).is_ok() {
            self.summary.patch_artifact = None;
        }
        Ok(())
    }

    /// Removes all that holds no work.
    pub fn close(self) -> Changes {
        tree::remove(&self.place.join("ledger"));
        if self.summary.kept_tree.is_none() {
            self.view.0.iter().for_each(|[_, copy]| tree::remove(copy));
            if fs::read_dir(&self.place).is_ok_and(|left| left.count() == 1) {
                tree::remove(&self.place);
            }
        }
        self.summary
    }
}

/// A new directory, locked. Those of runs that were killed while copying go.
fn make_place(all: &Path) -> Result<(PathBuf, Flock<File>), Error> {
    let lock = |path: &Path, how| {
        Flock::lock(File::open(path)?, how).map_err(|(_, error)| io::Error::from(error))
    };
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(all)?;
        let all = all.canonicalize()?;
        let turn = lock(&all, FlockArg::LockExclusive)?;
        let unused = fs::read_dir(&all)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|place| !place.join(USED).exists());
        let stale: Vec<_> = unused
            .filter_map(|place| Some((lock(&place, FlockArg::LockExclusiveNonblock).ok()?, place)))
            .collect();
        let mode = fs::Permissions::from_mode(0o700);
        let place = tempfile::Builder::new()
            .prefix("")
            .rand_bytes(8)
            .permissions(mode)
            .tempdir_in(&all)?
            .keep();
        let held = lock(&place, FlockArg::LockExclusive)?;
        drop(turn);
        stale
            .iter()
            .filter(|(_, place)| !place.join(USED).exists())
            .for_each(|(_, place)| tree::remove(place));
        Ok((place, held))
    };
    make().map_err(at(all)).map_err(|error| {
        Error(format!("cannot make a workspace in {error}; the config can name another cache"))
    })
}

pub fn find_git(caller: &Caller, repository: &Path) -> Result<confined_git::Git, Error> {
    Ok(confined_git::Git::find(caller, |path| path.starts_with(repository))?)
}
