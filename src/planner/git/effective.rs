//! The settings that the user's git has in one repository on the host. The git that safe-cli runs
//! for itself reads none of them, so it is handed those that it needs.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::bytes::RegexBuilder;

use super::config::{self, MAX_INCLUDE_DEPTH, Setting};
use super::{GitDirectories, user};
use crate::host::Caller;

/// Includes can multiply each other.
const MAX_FILES: usize = 1000;

/// In the order that git reads them. Of conditional includes, only `gitdir` counts.
pub struct GitSettings(Vec<Setting>);

impl GitSettings {
    pub fn read(caller: &Caller, git: Option<&GitDirectories>) -> Self {
        let mut files = Vec::from_iter(user::system_config(caller));
        files.extend(user::global_configs(caller));
        files.extend(
            git.iter().flat_map(|git| [git.common.join("config"), git.own.join("config.worktree")]),
        );
        let settings = user::default_files(caller).into();
        let mut reader = Reader { caller, git, settings, files: 0 };
        for path in files {
            reader.file(&path, 0);
        }
        reader.settings.extend(user::from_environment());
        Self(reader.settings)
    }

    /// `name` is as `git config` takes it.
    pub fn value(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.last(name.as_ref()).map(|setting| &*setting.value)
    }

    /// The value as a path, from `base` if it is relative.
    pub fn path(&self, caller: &Caller, name: &str, base: &Path) -> Option<PathBuf> {
        self.last(name.as_bytes()).map(|setting| setting.path(caller, base))
    }

    /// Whether any subsection sets `name`, which is `section.key` in lower case.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|setting| setting.name == name)
    }

    fn last(&self, name: &[u8]) -> Option<&Setting> {
        let wanted = Setting::new(name, "")?;
        self.0.iter().rfind(|one| one.name == wanted.name && one.subsection == wanted.subsection)
    }
}

struct Reader<'a> {
    caller: &'a Caller,
    git: Option<&'a GitDirectories>,
    settings: Vec<Setting>,
    files: usize,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, depth: usize) {
        self.files += 1;
        let directory = path.parent().unwrap_or(path);
        for setting in config::read(path) {
            if !setting.is_include() {
                self.settings.push(setting);
                continue;
            }
            let applies = setting.subsection.as_ref().is_none_or(|condition| {
                self.git.and_then(|git| matches_gitdir(self.caller, condition, directory, &git.own))
                    == Some(true)
            });
            if applies && depth < MAX_INCLUDE_DEPTH && self.files < MAX_FILES {
                self.file(&setting.path(self.caller, directory), depth + 1);
            }
        }
    }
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
