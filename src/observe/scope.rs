//! How much to grant for a missed path: what it belongs to, so that the next file there does not
//! take another round, and never a directory that has unrelated things in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::lack::View;
use super::sensitive;
use crate::host::Caller;

/// The ends of the paths where package managers keep what they have fetched.
#[rustfmt::skip]
const STORES: &[&str] = &[
    "pkg/mod", ".cargo/registry", ".cargo/git", ".rustup/toolchains", ".m2/repository",
    ".gradle/caches", ".ivy2/cache", ".nuget/packages", ".pub-cache", ".gem/ruby",
    ".julia/packages", ".cabal/store", "node_modules", "site-packages", "dist-packages", "perl5",
    "texmf",
];
/// Each entry of these is the data or the settings of one application.
#[rustfmt::skip]
const APPLICATIONS: &[&str] = &[
    "/etc", "/etc/xdg", "/opt", "/usr/local", "/usr/local/etc", "/var/cache", "/var/lib",
    "~/.cache", "~/.config", "~/.local/share",
];
/// Other directories that have unrelated things in them. So does every entry of the root.
#[rustfmt::skip]
const BROAD: &[&str] = &[
    "/dev", "/run", "/sys", "/tmp", "/usr", "/var", "/usr/etc", "/usr/src", "/var/log", "/var/opt",
    "/var/spool", "/var/tmp", "/var/www", "/dev/pts", "/dev/shm", "~/.local", "~/.local/state",
    "~/Desktop", "~/Documents", "~/Downloads",
];
/// Files at the top of a package or a project.
#[rustfmt::skip]
const MANIFESTS: &[&str] = &[
    ".git", "Cargo.toml", "go.mod", "go.work", "package.json", "pnpm-workspace.yaml",
    "pyproject.toml", "pyvenv.cfg", "pom.xml", "settings.gradle", "settings.gradle.kts",
    "composer.json", "CMakeLists.txt",
];
/// Code, which goes on to load the files beside it.
#[rustfmt::skip]
const CODE: &[&str] = &[
    "h", "hh", "hpp", "py", "pyc", "rb", "pm", "js", "mjs", "cjs", "ts", "php", "lua", "tcl", "mk",
    "cmake", "sty", "cls", "so",
];
/// This many misses in a directory are taken as a need for all of it.
const MANY: usize = 8;

fn listed<'a>(list: &'a [&str], caller: &'a Caller) -> impl Iterator<Item = PathBuf> + 'a {
    list.iter().map(|name| caller.real_home().join(name.trim_start_matches("~/")))
}

pub(super) fn broad_directories(caller: &Caller) -> HashSet<PathBuf> {
    listed(APPLICATIONS, caller).chain(listed(BROAD, caller)).collect()
}

/// Whether `directory` has much in it that is unrelated to any one need.
pub(super) fn is_broad(directory: &Path, view: &View) -> bool {
    let parent = directory.parent().unwrap_or(directory);
    // A container's project is often directly in the root, as `/app` is.
    parent == Path::new("/") && directory != view.start()
        || parent == Path::new("/home")
        || view.broad.contains(directory)
        || view.caller.is_home_or_above(directory)
}

/// Whether `directory` also has the project's neighbours in it.
pub(super) fn is_above_project(directory: &Path, view: &View) -> bool {
    view.start() != directory && view.start().starts_with(directory)
}

pub(super) fn is_store(directory: &Path) -> bool {
    STORES.iter().copied().any(|store| directory.ends_with(store))
}

/// The working directory, if it can be granted as a whole.
pub(super) fn project<'a>(view: &View<'a>) -> Option<&'a Path> {
    Some(view.start()).filter(|start| !is_broad(start, view))
}

/// The file or directory to grant so that `path` can be read.
pub(super) fn for_reading(path: &Path, view: &View) -> PathBuf {
    if let Some(project) = project(view).filter(|project| path.starts_with(project)) {
        return project.into();
    }
    if let Some(root) = enclosing_project(path, view) {
        return root.into();
    }
    let mut above: Vec<_> = path.ancestors().take_while(|up| may_widen_to(up, view)).collect();
    above.reverse();
    if let Some(store) = above.iter().find(|up| is_store(up)) {
        return store.into();
    }
    let application = above.first().filter(|top| {
        top.parent()
            .is_some_and(|parent| listed(APPLICATIONS, view.caller).any(|known| known == parent))
    });
    let is_code = is_code(path) || path.is_dir();
    let package = above.iter().rev().find(|up| is_code && has_manifest(up));
    let python_package = above.iter().find(|up| is_code && up.join("__init__.py").exists());
    let beside = above.iter().rev().nth(1).filter(|_| is_code && !path.is_dir());
    let wider = [application, package, python_package, beside].into_iter().flatten();
    wider.copied().find(|up| has_nothing_private(up, view)).unwrap_or(path).into()
}

/// The top of the repository or workspace that the command started in, if `path` is its manifest.
pub(super) fn enclosing_project<'a>(path: &'a Path, view: &View) -> Option<&'a Path> {
    let is_manifest = |name: &OsStr| MANIFESTS.iter().copied().any(|known| name == known);
    let manifest = path.ancestors().find(|up| up.file_name().is_some_and(is_manifest))?;
    manifest.parent().filter(|root| is_above_project(root, view) && !is_broad(root, view))
}

/// Replaces the grants in one directory by that directory, where they are many or most of it.
pub(super) fn collapse(grants: &BTreeSet<PathBuf>, view: &View) -> BTreeSet<PathBuf> {
    let mut grants = grants.clone();
    let mut directories: BTreeMap<usize, BTreeSet<PathBuf>> = BTreeMap::new();
    for grant in &grants {
        for up in grant.ancestors().skip(1).take_while(|up| may_widen_to(up, view)) {
            directories.entry(up.iter().count()).or_default().insert(up.into());
        }
    }
    for directory in directories.into_values().rev().flatten() {
        let within = grants.range(directory.clone()..).take_while(|it| it.starts_with(&directory));
        let count = within.count();
        let is_most =
            || fs::read_dir(&directory).is_ok_and(|all| all.take(2 * MANY).count() <= 2 * count);
        if (count >= MANY || count >= 3 && is_most()) && has_nothing_private(&directory, view) {
            grants.retain(|grant| !grant.starts_with(&directory));
            grants.insert(directory);
        }
    }
    grants
}

fn may_widen_to(directory: &Path, view: &View) -> bool {
    !is_broad(directory, view) && !is_above_project(directory, view)
}

fn has_nothing_private(directory: &Path, view: &View) -> bool {
    let mut searched = view.searched.borrow_mut();
    *searched.entry(directory.into()).or_insert_with(|| {
        let contents = sensitive::search(directory, view.caller);
        contents.secrets.is_empty() && !contents.has_private_file
    })
}

fn has_manifest(directory: &Path) -> bool {
    MANIFESTS.iter().copied().any(|name| name != ".git" && directory.join(name).exists())
}

fn is_code(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    is_library(path)
        || CODE.iter().copied().any(|code| extension == Some(code))
        || MANIFESTS.iter().copied().any(|manifest| name == manifest)
}

pub(super) fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".so") || name.contains(".so.")
}
