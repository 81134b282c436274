//! Keeps a repository's secrets from an agent, whose every read can reach a model's vendor.
//!
//! - What git tracks is the project, and is never hidden.
//! - What git ignores is hidden, unless it is recognisably a dependency or build output.
//! - Any other untracked file is hidden if its name or first bytes are those of a secret.
//! - In a git directory, what git does not need is hidden. Git cannot work without its config and
//!   logs, so the workspace gets those with the credentials taken out.

mod generated;
pub(super) mod names;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

pub use self::scan::find;
use super::{Error, View, at};
use crate::confined_git::Git;
use crate::host::{self, Caller, tree};
use crate::planner;

/// All paths are the original's, and absolute.
#[derive(Default)]
pub struct Secrets {
    /// The files and directories to mask.
    pub hidden: BTreeSet<PathBuf>,
    /// For each shared git directory, the hidden names that git does not ignore.
    unignored: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// Git's config files.
    configs: Vec<PathBuf>,
    /// Git's other files that can quote a URL.
    texts: Vec<PathBuf>,
    /// The git directories that keep their reflogs in the binary reftable format.
    reftables: Vec<PathBuf>,
    rewritten: Vec<PathBuf>,
}

impl Secrets {
    /// Takes the credentials out of the copy's git files. Returns the originals of those that changed.
    pub fn redact(&self, caller: &Caller, git: &Git, view: &View) -> Result<Vec<PathBuf>, Error> {
        let mut redacted = Vec::new();
        for (path, is_config) in self.redactable() {
            let Some(copy) = view.copy_of(path) else { continue };
            let redact = |text: &[u8]| self.without_credentials(caller, path, is_config, text);
            if rewrite(&copy, redact).map_err(at(&copy))? {
                redacted.push(path.clone());
            }
        }
        for directory in &self.reftables {
            if redact_reftable(caller, git, view, directory)? {
                redacted.push(directory.join("reftable"));
            }
        }
        redacted.sort();
        Ok(redacted)
    }

    /// Has git in the copy ignore what is hidden, since `git add -A` and `git stash -u` stop at a
    /// file that they cannot read.
    pub fn exclude_hidden(&self, view: &View) {
        for (directory, names) in &self.unignored {
            let Some(info) = view.copy_of(&directory.join("info")) else { continue };
            let rules: Vec<_> = names.iter().flat_map(|name| ignore_rule(name)).collect();
            // If this is a link or is denied, git fails loudly at the hidden file.
            let _ = append_excludes(&info, &rules);
        }
    }

    /// What `redact` and `exclude_hidden` change in nested repositories. It must be copied, and so
    /// nothing above it can be overlaid.
    pub fn rewritten(&self) -> Vec<PathBuf> {
        self.rewritten.clone()
    }

    /// Most clones in a directory of packages have no credential, and that can stay overlaid.
    fn find_rewritten(&mut self, caller: &Caller, root: &Path) {
        let own = root.join(".git");
        let nested =
            self.redactable().filter(|(path, _)| path.starts_with(root) && !path.starts_with(&own));
        let has_credentials = |(path, is_config): &(&PathBuf, bool)| {
            host::read_settings(path).ok().is_none_or(|text| {
                self.without_credentials(caller, path, *is_config, &text).is_some()
            })
        };
        let files = nested.filter(has_credentials).map(|(path, _)| path);
        self.rewritten =
            files.chain(&self.reftables).chain(self.unignored.keys()).cloned().collect();
    }

    /// Each file, and whether it is a config.
    fn redactable(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let configs = self.configs.iter().map(|path| (path, true));
        configs.chain(self.texts.iter().map(|path| (path, false)))
    }

    /// `None` if there is nothing to take out.
    fn without_credentials(
        &self,
        caller: &Caller,
        path: &Path,
        is_config: bool,
        text: &[u8],
    ) -> Option<Vec<u8>> {
        if is_config {
            let directory = path.parent().unwrap_or(path);
            return planner::redact_config(caller, directory, text, |file| self.is_hidden(file));
        }
        // A hook can be a compiled program, which an edit would break.
        let new = planner::redact_urls(text);
        (*new != *text && !text.contains(&0)).then(|| new.into_owned())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }
}

/// A line that matches only `name`, with a line break before it.
fn ignore_rule(name: &Path) -> Vec<u8> {
    let mut rule = b"\n/".to_vec();
    for &byte in name.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => rule.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => rule.extend([b'\\', byte]),
            _ => rule.push(byte),
        }
    }
    rule
}

/// Follows no link, as the copy has the original's.
fn append_excludes(info: &Path, rules: &[u8]) -> io::Result<()> {
    let git_directory = tree::open(info.parent().unwrap_or(info), OFlag::O_DIRECTORY)?;
    match mkdirat(&git_directory, "info", Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let info = tree::open(info, OFlag::O_DIRECTORY)?;
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_NOFOLLOW;
    let file = openat(&info, "exclude", flags | OFlag::O_CLOEXEC, Mode::S_IRUSR | Mode::S_IWUSR)?;
    File::from(file).write_all(&[rules, b"\n"].concat())
}

/// Has git delete, in the copy, the reflog entries that quote a credential. Says whether there were any.
fn redact_reftable(
    caller: &Caller,
    git: &Git,
    view: &View,
    directory: &Path,
) -> Result<bool, Error> {
    let is_linked_worktree = directory.parent().is_some_and(|parent| parent.ends_with("worktrees"));
    let common =
        directory.ancestors().nth(if is_linked_worktree { 2 } else { 0 }).unwrap_or(directory);
    let Some((copy, common_copy)) = view.copy_of(directory).zip(view.copy_of(common)) else {
        return Ok(false);
    };
    // A denied directory was not copied.
    if !copy.join("reftable/tables.list").exists() {
        return Ok(false);
    }
    let run = |args: &[&OsStr]| {
        let mut command = git.command(args);
        command.write(&common_copy).current_dir(&copy);
        command.env("GIT_DIR", &copy).env("GIT_WORK_TREE", &copy);
        for store in planner::object_stores(caller, common).iter().skip(1) {
            command.read(store);
        }
        command.run(b"")
    };
    let log = ["log", "--walk-reflogs", "--all", "--no-show-signature", "--format=%gD %gs"];
    let entries = run(&log.map(OsStr::new))?;
    // The oldest go first, since deleting an entry renumbers those that are older.
    let lines = entries.rsplit(|&byte| byte == b'\n');
    let leaking = lines.filter(|line| *planner::redact_urls(line) != **line);
    let selectors = leaking.filter_map(|line| line.split(|&byte| byte == b' ').next());
    let selectors: Vec<_> = selectors.map(OsStr::from_bytes).collect();
    for some in selectors.chunks(1000) {
        run(&[&["reflog".as_ref(), "delete".as_ref()], some].concat())?;
    }
    if !selectors.is_empty() {
        // Until the tables are compacted, the deleted entries are still in them.
        run(&["pack-refs".as_ref()])?;
    }
    Ok(!selectors.is_empty())
}

/// Replaces a file of the copy if `edit` gives new contents, and says whether it did.
fn rewrite(path: &Path, edit: impl Fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<bool> {
    let file = match tree::open(path, OFlag::O_NONBLOCK) {
        // It is denied or unreadable, so it was not copied.
        Err(Errno::EACCES | Errno::ENOENT) => return Ok(false),
        opened => File::from(opened?),
    };
    let mode = file.metadata()?.mode();
    let Some(contents) = edit(&host::read_at_most(file, 1 << 30)?) else { return Ok(false) };
    fs::remove_file(path)?;
    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&contents)?;
    Ok(true)
}
