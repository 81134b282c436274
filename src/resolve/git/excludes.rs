//! Finds the ignore rules that are not in a work tree. The git that safe-cli runs for itself reads
//! none of the user's config, so it is handed their text.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::bytes::RegexBuilder;

use super::GitDirectories;
use super::config::{self, MAX_INCLUDE_DEPTH, Setting};
use super::user;
use crate::host::{self, Caller};

/// The text of `core.excludesFile` and then of `info/exclude`, for the work tree at `root`.
pub fn excludes(caller: &Caller, root: &Path, git: Option<&GitDirectories>) -> Vec<u8> {
    let mut configs = Vec::from_iter(user::system_config(caller));
    configs.extend(user::global_configs(caller));
    configs.extend(
        git.iter().flat_map(|git| [git.common.join("config"), git.own.join("config.worktree")]),
    );
    let git_directory = git.map(|git| &*git.own);
    let setting =
        configs.iter().rev().find_map(|path| last_setting(caller, path, git_directory, 0));
    let global = setting
        .map_or_else(|| user::xdg_file(caller, "ignore"), |setting| setting.path(caller, root));

    let mut text = Vec::new();
    for path in [global].into_iter().chain(git.map(|git| git.common.join("info/exclude"))) {
        text.extend(host::read_settings(&path).unwrap_or_default());
        text.push(b'\n');
    }
    text
}

/// The last `core.excludesFile` in the config at `path` and in what it includes.
fn last_setting(
    caller: &Caller,
    path: &Path,
    git_directory: Option<&Path>,
    depth: usize,
) -> Option<Setting> {
    let directory = path.parent()?;
    config::read(path).into_iter().rev().find_map(|setting| {
        if setting.name == "core.excludesfile" {
            return Some(setting);
        }
        if !setting.is_include() || depth == MAX_INCLUDE_DEPTH {
            return None;
        }
        if let Some(condition) = &setting.subsection
            && !matches_gitdir(caller, condition, directory, git_directory?)?
        {
            return None;
        }
        last_setting(caller, &setting.path(caller, directory), git_directory, depth + 1)
    })
}

/// Evaluates the `gitdir:` condition of an `includeIf`. `None` for any other condition.
fn matches_gitdir(
    caller: &Caller,
    condition: &[u8],
    config_directory: &Path,
    git_directory: &Path,
) -> Option<bool> {
    let (keyword, glob) = str::from_utf8(condition).ok()?.split_once(':')?;
    if keyword != "gitdir" && keyword != "gitdir/i" {
        return None;
    }
    let real = |path: &Path| caller.existing(path).map_or(path.into(), |found| found.path);
    let (base, glob): (PathBuf, _) = match glob.split_at_checked(2) {
        Some(("~/", rest)) => (real(&caller.home), format!("/{rest}")),
        Some(("./", rest)) => (real(config_directory), format!("/{rest}")),
        _ if glob.starts_with('/') => (PathBuf::new(), glob.into()),
        _ => (PathBuf::new(), format!("**/{glob}")),
    };
    let glob = if glob.ends_with('/') { glob + "**" } else { glob };
    let pattern = regex::escape(&glob)
        .replace(r"\*\*/", "(.*/)?")
        .replace(r"\*\*", ".*")
        .replace(r"\*", "[^/]*")
        .replace(r"\?", "[^/]");
    let regex = RegexBuilder::new(&format!("^{pattern}$"))
        .unicode(false)
        .case_insensitive(keyword == "gitdir/i")
        .build()
        .ok()?;
    let rest = git_directory.as_os_str().as_bytes().strip_prefix(base.as_os_str().as_bytes())?;
    Some(regex.is_match(rest))
}
