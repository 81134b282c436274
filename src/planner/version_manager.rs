//! Version managers whose shims choose a program by files of the user's. A shim that cannot read
//! those files runs the system's program without a word, so it must not be started without them.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Tree;
use crate::host::Caller;
use crate::text::quoted;

struct Manager {
    /// The name of its root, with or without a leading dot, and the start of its variables' names.
    name: &'static str,
    /// The directory of shims, in that root.
    shims: &'static str,
    /// What it reads in its root. The empty name is all of it.
    parts: &'static [&'static str],
    /// What it looks for in the working directory, above it and at home.
    version_files: &'static [&'static str],
    /// The variable that names its root.
    root_variable: &'static str,
}

const fn like_rbenv(name: &'static str, files: &'static [&str], root: &'static str) -> Manager {
    let parts = &["version", "versions"];
    Manager { name, shims: "shims", parts, version_files: files, root_variable: root }
}

const MANAGERS: [Manager; 6] = [
    Manager {
        name: "mise",
        shims: "shims",
        parts: &[""],
        version_files: &[".tool-versions", "mise.toml", ".mise.toml", "mise.local.toml"],
        root_variable: "MISE_DATA_DIR",
    },
    Manager {
        name: "asdf",
        shims: "shims",
        parts: &[""],
        version_files: &[".tool-versions", ".asdfrc"],
        root_variable: "ASDF_DATA_DIR",
    },
    Manager {
        name: "volta",
        shims: "bin",
        parts: &[""],
        version_files: &[],
        root_variable: "VOLTA_HOME",
    },
    like_rbenv("pyenv", &[".python-version"], "PYENV_ROOT"),
    like_rbenv("rbenv", &[".ruby-version"], "RBENV_ROOT"),
    like_rbenv("nodenv", &[".node-version"], "NODENV_ROOT"),
];

/// The manager whose shims are in `directory`, and its root.
fn of(directory: &Path) -> Option<(&'static Manager, &Path)> {
    let root = directory.parent()?;
    let name = root.file_name()?.to_str()?.trim_start_matches('.');
    let is_its = |manager: &&Manager| {
        let is_named = || env::var_os(manager.root_variable).is_some_and(|named| root == named);
        directory.ends_with(manager.shims) && (name == manager.name || is_named())
    };
    Some((MANAGERS.iter().find(is_its)?, root))
}

/// mise's own settings, which can hold secrets and so are never granted unasked.
fn mise_config(caller: &Caller) -> PathBuf {
    let usual = || caller.directory("XDG_CONFIG_HOME", ".config").join("mise");
    env::var_os("MISE_CONFIG_DIR").map_or_else(usual, PathBuf::from)
}

/// The flags that the shims in `directory` lack, when they are started in `start`.
pub(super) fn lacking(
    caller: &Caller,
    directory: &Path,
    start: &Path,
    tree: &Tree,
) -> Option<String> {
    let (manager, root) = of(directory)?;
    let mut needed: Vec<PathBuf> =
        manager.parts.iter().map(|part| root.iter().chain(Path::new(part)).collect()).collect();
    for place in start.ancestors().chain([caller.real_home()]) {
        needed.extend(manager.version_files.iter().map(|name| place.join(name)));
    }
    if manager.name == "mise" {
        needed.push(mise_config(caller));
    }
    needed.retain(|path| caller.existing(path).is_some_and(|found| !tree.shows(&found)));
    needed.sort();
    needed.dedup();
    let flags: Vec<_> = needed.iter().map(|path| format!("--read {}", quoted(path))).collect();
    (!flags.is_empty()).then(|| flags.join(" "))
}

/// The variables by which the shims in `directory` find their root and the chosen versions.
pub(super) fn variables(caller: &Caller, directory: &Path) -> Vec<(OsString, OsString)> {
    let Some((manager, root)) = of(directory) else { return Vec::new() };
    let prefix = manager.name.to_uppercase() + "_";
    let is_choice = |name: &str| name.starts_with(&prefix) && name.ends_with("_VERSION");
    let mut all: Vec<_> =
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_choice)).collect();
    all.push((manager.root_variable.into(), root.into()));
    if manager.name == "mise" {
        all.push(("MISE_CONFIG_DIR".into(), mise_config(caller).into()));
        all.extend(env::var_os("MISE_ENV").map(|value| ("MISE_ENV".into(), value)));
    }
    all
}
