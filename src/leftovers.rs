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
use crate::planner::{Home, PRIVATE_HOME, Prepared};
use launcher::plan::{Kind, Node, Plan};

const KEPT_DAYS: u64 = 14;
const MAX_LISTED: usize = 100;
const MAX_SAID: usize = 5;

/// What programs make by themselves and can do without: caches, logs and histories. Each path is from
/// the top of the private directory, and a final `*` stands for any ending.
const CACHES: [&str; 29] = [
    ".cache",
    ".npm",
    ".node-gyp",
    ".node_repl_history",
    ".local/share/pnpm/store",
    ".local/state/pnpm",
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
    ".config/chromium/Crash Reports",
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
    pub fn collect(caller: &Caller, plan: &Plan, directories: &[OwnedFd]) -> Option<Self> {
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
        let is_users = |node: &Node| {
            node.source.is_none()
                && matches!(node.kind, Kind::Bind(host) if host.write && !host.devices)
        };
        // A workspace does not count: its original is safe, and its patch has what was moved away.
        if plan.nodes.iter().any(is_users) {
            leftovers.failure = leftovers.save(caller, files, plan.limits.private_bytes).err().map(|error| {
                format!(
                    "some of what the command left in a private directory is lost, since saving it failed: {}; use --home DIR",
                    host::describe(&error)
                )
            });
        }
        Some(leftovers)
    }

    /// Copies all that it can, and returns the last error. Holes and hard links let files be larger
    /// than the directory that they are in, so `room` bounds their bytes.
    fn save(&mut self, caller: &Caller, mut files: Vec<File>, mut room: u64) -> io::Result<()> {
        let place = make_place(caller)?;
        self.saved_in = Some(place.to_string_lossy().into());
        files.sort_by_key(|file| file.metadata.len());
        let mut result = Ok(());
        for file in files {
            let Some(left) = room.checked_sub(file.metadata.len()) else {
                return Err(io::Error::other("it is larger than --max-private"));
            };
            room = left;
            if let Err(error) = file.copy_into(&place) {
                result = Err(error);
            }
        }
        result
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
    let root = path_of(directory);
    // Without namespaces the home has another path, and is the only directory.
    let is_home = inside == Path::new(PRIVATE_HOME) || plan.landlock_only.is_some();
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
            // A file can be moved from a grant to the directory above it.
            let is_above_grant = |(path, kind): (&&Path, &&Kind)| {
                matches!(kind, Kind::View { .. }) && path.starts_with(&name)
            };
            if is_ours || is_cache(&name) && !planned.iter().any(is_above_grant) {
                continue;
            } else if metadata.is_dir() && source.as_os_str().len() < libc::PATH_MAX as usize {
                pending.push(name);
            } else if metadata.is_file() || metadata.is_symlink() || metadata.is_dir() {
                // A directory that is too deep to list counts as a file, which cannot be saved.
                files.push(File { source, shown: shown.join(name), metadata });
            }
        }
    }
}

fn is_cache(path: &Path) -> bool {
    let path = path.to_string_lossy();
    CACHES.iter().any(|cache| match cache.strip_suffix('*') {
        Some(start) => path.starts_with(start),
        None => path == *cache,
    })
}

/// A link to a grant that the command removed or replaced, as `rm -r` and `sed -i` do. It meant to
/// change the user's file, and has not. `directories` are the Plan's inspected ones.
pub fn broken_link(
    caller: &Caller,
    prepared: &Prepared,
    directories: &[OwnedFd],
) -> Option<String> {
    let Prepared { plan, home, home_links, .. } = prepared;
    let root = match home {
        Home::Host => return None,
        Home::Private => path_of(directories.first()?),
        Home::Kept(path, _) => path.clone(),
    };
    let is_link = |name: &Path| {
        let mut links = plan.nodes.iter().filter(|node| matches!(node.kind, Kind::Link(_)));
        let inside = Path::new(&plan.inspected[0]).join(name);
        links.any(|node| node.path == inside)
    };
    let name = home_links.iter().find(|name| {
        (*home != Home::Private || is_link(name))
            && !fs::read_link(root.join(name)).is_ok_and(|now| now == caller.real_home().join(name))
    })?;
    Some(format!(
        "the command removed or replaced ~/{}, which is only a link in its home; give it the full path, {}",
        name.display(),
        caller.real_home().join(name).display()
    ))
}

fn path_of(directory: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}/.", directory.as_raw_fd()).into()
}

/// A new directory in the cache. A service often has no home, and gets one in its temporary directory.
fn make_place(caller: &Caller) -> io::Result<PathBuf> {
    let all = caller.cache_directory().join("leftovers");
    let mut builder = tempfile::Builder::new();
    builder.permissions(fs::Permissions::from_mode(0o700));
    let place = match DirBuilder::new().recursive(true).mode(0o700).create(&all) {
        Ok(()) => {
            remove_old(&all);
            builder.prefix("").rand_bytes(8).tempdir_in(all)
        }
        Err(_) => builder.prefix("safe-cli-leftovers-").tempdir(),
    };
    Ok(place?.keep())
}

impl File {
    fn copy_into(&self, place: &Path) -> io::Result<()> {
        let Self { source, shown, metadata } = self;
        let copy = match shown.strip_prefix("~") {
            Ok(name) => place.join("home").join(name),
            Err(_) => place.join(shown.strip_prefix("/").unwrap_or(shown)),
        };
        fs::create_dir_all(copy.parent().unwrap_or(place))?;
        if metadata.is_symlink() {
            return symlink(fs::read_link(source)?, &copy);
        }
        host::tree::reclaim(source);
        let mut to = fs::File::create_new(&copy)?;
        io::copy(&mut host::open_regular(source)?, &mut to)?;
        to.set_permissions(fs::Permissions::from_mode(
            metadata.permissions().mode() & 0o755 | 0o600,
        ))?;
        to.set_modified(metadata.modified()?)
    }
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
