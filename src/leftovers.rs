//! What a command leaves in its private home, which vanishes with the sandbox.
//!
//! It is named to the user. If the command could also change the user's files, it may hold the only
//! copy of one, as after `mv notes ~`, so it is saved in the cache.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::host::{self, Caller};
use crate::plan::{Kind, Plan};
use crate::resolve::PRIVATE_HOME;

const KEPT_DAYS: u64 = 14;
const MAX_LISTED: usize = 100;
const MAX_SAID: usize = 5;

/// What programs make by themselves and can do without: caches, logs and histories. A name counts
/// at any depth, and a final `*` stands for any ending.
const CACHES: [&str; 29] = [
    ".cache",
    ".npm",
    ".node-gyp",
    ".node_repl_history",
    ".local/share/pnpm/store",
    ".local/state",
    ".cargo/registry",
    ".cargo/git",
    ".cargo/.global-cache",
    ".cargo/.package-cache*",
    ".m2/repository",
    ".gradle",
    ".java/fonts",
    ".config/go/telemetry",
    "go/pkg",
    ".texlive*",
    ".ccache",
    ".pki",
    ".local/share/pki",
    ".bash_history",
    ".python_history",
    ".sqlite_history",
    ".lesshst",
    ".viminfo",
    ".wget-hsts",
    "__pycache__",
    "hsperfdata_*",
    "node-compile-cache",
    "pytest-of-*",
];

#[derive(Debug, Serialize, JsonSchema)]
pub struct Leftovers {
    /// The first 100 files. Those in the private home start with "~/".
    pub paths: Vec<String>,
    pub count: usize,
    /// Where they were copied to, if the command could change files of the user's.
    pub saved_in: Option<String>,
    /// Why they could not be saved.
    #[serde(skip)]
    pub failure: Option<String>,
}

struct File {
    /// Its path through the directory's descriptor.
    source: PathBuf,
    shown: PathBuf,
    metadata: Metadata,
}

impl Leftovers {
    /// `directories` are the Plan's inspected ones, and no process of the sandbox is alive.
    pub fn collect(
        caller: &Caller,
        plan: &Plan,
        directories: &[OwnedFd],
        save: bool,
    ) -> Option<Self> {
        let mut files = Vec::new();
        for (inside, directory) in plan.inspected.iter().map(Path::new).zip(directories) {
            find(plan, inside, directory, &mut files);
        }
        if files.is_empty() {
            return None;
        }
        files.sort_by(|one, other| one.shown.cmp(&other.shown));
        let paths = files.iter().take(MAX_LISTED).map(|file| file.shown.to_string_lossy().into());
        let mut leftovers =
            Self { paths: paths.collect(), count: files.len(), saved_in: None, failure: None };
        if save {
            let all = caller.cache_directory().join("leftovers");
            match save_in(&all, &files, plan.limits.private_bytes) {
                Ok(place) => leftovers.saved_in = Some(place.to_string_lossy().into()),
                Err(error) => {
                    leftovers.failure = Some(format!(
                        "what the command left in a private directory is lost, since saving it in {} failed: {}; use --home DIR",
                        all.display(),
                        host::describe(&error)
                    ));
                }
            }
        }
        Some(leftovers)
    }

    /// For the user.
    pub fn describe(&self) -> String {
        let mut names = self.paths[..self.paths.len().min(MAX_SAID)].join(", ");
        if self.count > MAX_SAID {
            names += &format!(" and {} more", self.count - MAX_SAID);
        }
        let place = match self.paths.iter().all(|path| path.starts_with('~')) {
            true => "its private home",
            false => "a private directory",
        };
        let fate = match &self.saved_in {
            Some(copy) => format!("a copy stays in {copy} for {KEPT_DAYS} days"),
            None => "that is gone".into(),
        };
        format!(
            "the command left {names} in {place}; {fate}, and --home DIR keeps a home between runs"
        )
    }
}

/// Adds the files and links in a private directory that the Plan did not put there.
fn find(plan: &Plan, inside: &Path, directory: &OwnedFd, files: &mut Vec<File>) {
    let planned: HashMap<&Path, &Kind> = plan
        .nodes
        .iter()
        .filter_map(|node| Some((node.path.strip_prefix(inside).ok()?, &node.kind)))
        .collect();
    let root = PathBuf::from(format!("/proc/self/fd/{}/.", directory.as_raw_fd()));
    // Without namespaces the home has another path, and is the only directory.
    let is_home = inside == Path::new(PRIVATE_HOME) || plan.alone.is_some();
    let shown = if is_home { Path::new("~") } else { inside };
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        // The command may have taken away the owner's permissions.
        host::tree::reclaim(&root.join(&relative));
        for entry in fs::read_dir(root.join(&relative)).into_iter().flatten().flatten() {
            let (name, source) = (relative.join(entry.file_name()), entry.path());
            let Ok(metadata) = entry.metadata() else { continue };
            let is_ours = match planned.get(&*name) {
                None | Some(Kind::Directory) => false,
                Some(Kind::File(text)) => {
                    metadata.is_file() && host::read_settings(&source).is_ok_and(|now| now == *text)
                }
                Some(Kind::Link(target)) => fs::read_link(&source).is_ok_and(|now| now == *target),
                Some(_) => true,
            };
            if is_ours || is_cache(&name) {
                continue;
            } else if metadata.is_dir() {
                pending.push(name);
            } else if metadata.is_file() || metadata.is_symlink() {
                files.push(File { source, shown: shown.join(name), metadata });
            }
        }
    }
}

fn is_cache(path: &Path) -> bool {
    let Some(path) = path.to_str() else { return false };
    let starts = std::iter::once(0).chain(path.match_indices('/').map(|(slash, _)| slash + 1));
    starts.map(|start| &path[start..]).any(|ending| {
        CACHES.iter().any(|cache| match cache.strip_suffix('*') {
            Some(start) => ending.starts_with(start),
            None => ending == *cache,
        })
    })
}

/// Copies `files` to a new directory in `all`. Holes and hard links let files be larger than the
/// directory that they are in, so `most` bounds their bytes.
fn save_in(all: &Path, files: &[File], most: u64) -> io::Result<PathBuf> {
    if files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.metadata.len())) > most {
        return Err(io::Error::other("it is larger than --max-private"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(all)?;
    remove_old(all);
    let place = tempfile::Builder::new().prefix("").rand_bytes(8).tempdir_in(all)?.keep();
    for File { source, shown, metadata } in files {
        let copy = match shown.strip_prefix("~") {
            Ok(name) => place.join("home").join(name),
            Err(_) => place.join(shown.strip_prefix("/").unwrap_or(shown)),
        };
        fs::create_dir_all(copy.parent().unwrap_or(&place))?;
        if metadata.is_symlink() {
            symlink(fs::read_link(source)?, &copy)?;
            continue;
        }
        host::tree::reclaim(source);
        let mut to = fs::File::create_new(&copy)?;
        io::copy(&mut host::open_regular(source)?, &mut to)?;
        to.set_permissions(fs::Permissions::from_mode(
            metadata.permissions().mode() & 0o755 | 0o600,
        ))?;
        to.set_modified(metadata.modified()?)?;
    }
    Ok(place)
}

fn remove_old(all: &Path) {
    let kept = Duration::from_secs(KEPT_DAYS * 24 * 60 * 60);
    for entry in fs::read_dir(all).into_iter().flatten().flatten() {
        let made = entry.metadata().and_then(|metadata| metadata.modified());
        if made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > kept)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
