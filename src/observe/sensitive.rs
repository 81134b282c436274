//! What is never put in a line that users paste: secrets, and writes to what the host runs or obeys.
//! The command chooses what it misses, so a hostile one could otherwise ask for these.

use std::collections::HashSet;
use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::lack::View;
use crate::host::Caller;
use crate::host::sensitive::{
    self, CREDENTIAL_DIRECTORIES, CREDENTIAL_FILES, KEYS, OBEYED_PLACES, PROGRAM_PLACES,
    SECRET_PLACES, is_in,
};

/// These are not always secret. Leaving one out of a suggestion costs little, so they count here.
#[rustfmt::skip]
const DOUBTFUL_PLACES: &[&str] = &[
    "~/.docker", "~/.terraform.d", "~/.config/mise", "~/.config/safe-cli", "~/.claude",
    "~/.claude.json", "~/.codex", "~/.gemini", "~/.gitconfig", "~/.config/git/config",
    "~/.config/pip", "~/.pip", "/run/user",
];
const DOUBTFUL_NAMES: &[&str] = &["auth.json", "token", "token.json", "*_history"];
/// Source trees have directories of these names.
const ONLY_AS_FILES: &[&str] = &[".env", ".envrc", "credentials", "kubeconfig", "token"];
/// Devices, sockets and queues, through which a write reaches the kernel or a service.
const SERVICE_PLACES: &[&str] = &["/dev", "/run", "/var/spool"];
/// A search of a directory ends after this many entries, which it takes level by level.
const MAX_ENTRIES: usize = 20_000;

fn listed(lists: &[&[&str]], caller: &Caller) -> impl Iterator<Item = PathBuf> {
    lists.iter().flat_map(|list| sensitive::places(list, caller.real_home()))
}

/// The usual places of secrets, with where they lead: a dotfile manager leaves links there.
pub(super) fn secret_places(caller: &Caller) -> HashSet<PathBuf> {
    let names = [CREDENTIAL_DIRECTORIES, CREDENTIAL_FILES, KEYS, DOUBTFUL_NAMES].concat();
    let whole_names = names.into_iter().filter(|name| !name.contains('*'));
    let at_home = whole_names.map(|name| caller.real_home().join(name));
    let mut places = HashSet::new();
    for place in listed(&[SECRET_PLACES, DOUBTFUL_PLACES], caller).chain(at_home) {
        places.extend(caller.existing(&place).map(|found| found.path));
        places.insert(place);
    }
    places
}

/// Whether `path` is one of the usual secrets or in one, or a setting that not all can read.
pub(super) fn is_secret(path: &Path, view: &View) -> bool {
    let is_closed = |path: &Path| {
        path.starts_with("/etc") && path.metadata().is_ok_and(|file| file.mode() & 0o004 == 0)
    };
    path.ancestors().any(|up| view.secrets.contains(up) || has_secret_name(up) || is_closed(up))
}

fn has_secret_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    if is_in(CREDENTIAL_DIRECTORIES, name) {
        return true;
    }
    match sensitive::secret_file(name).or_else(|| sensitive::find(DOUBTFUL_NAMES, name)) {
        None => false,
        // Most of the PEM files that a command misses are certificates.
        Some("*.pem") if !is_in(&["*key.pem"], name) => false,
        Some(entry) if entry.contains('*') || ONLY_AS_FILES.contains(&entry) => !path.is_dir(),
        Some(_) => true,
    }
}

/// Whether a write to `path` could change what the host runs outside the sandbox.
pub(super) fn is_obeyed(path: &Path, caller: &Caller) -> bool {
    let search_path = caller.search_path();
    let programs = env::split_paths(&search_path).filter(|directory| directory.is_absolute());
    // A project's own environment is on PATH while it is active.
    let programs = programs
        .filter(|directory| caller.cwd.as_ref().is_none_or(|cwd| !directory.starts_with(cwd)));
    listed(&[OBEYED_PLACES, PROGRAM_PLACES, SERVICE_PLACES], caller)
        .chain(programs)
        .any(|place| path.starts_with(&place) || place.starts_with(path))
}

/// What a grant of a directory would show besides what was asked for.
#[derive(Default)]
pub(super) struct Contents {
    pub secrets: Vec<PathBuf>,
    /// It has a file that only its owner can read.
    pub has_private_file: bool,
}

pub(super) fn search(directory: &Path, caller: &Caller) -> Contents {
    let known = listed(&[SECRET_PLACES, DOUBTFUL_PLACES], caller)
        .filter(|place| place.starts_with(directory) && place.exists());
    let mut contents = Contents { secrets: known.collect(), ..Contents::default() };
    let (mut directories, mut next, mut count) = (vec![directory.to_owned()], 0, 0);
    while let Some(directory) = directories.get(next).cloned().filter(|_| count < MAX_ENTRIES) {
        next += 1;
        for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES) {
            count += 1;
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if metadata.is_symlink() || contents.secrets.contains(&path) {
                continue;
            }
            contents.has_private_file |= metadata.mode() & 0o044 == 0 && metadata.len() > 0;
            if has_secret_name(&path) {
                contents.secrets.push(path);
            } else if metadata.is_dir() && !path.ends_with(".git") && !super::scope::is_store(&path)
            {
                directories.push(path);
            }
        }
    }
    contents.secrets.sort();
    contents
}
