//! Walks the original repository, through no link, and decides what is secret.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::generated::{self, Found, Generated, recognise};
use super::{Secrets, names};
use crate::confined_git::Git;
use crate::host::sensitive::{CREDENTIAL_DIRECTORIES, CREDENTIAL_FILES, KEYS, TEMPLATES, is_in};
use crate::host::{self, Caller, tree};
use crate::planner::{self, GitDirectories};
use crate::workspace::{Error, at};

/// Names, each with its `S_IFMT` bits.
pub type Entries = Vec<(OsString, u32)>;

/// `granted` are the paths that the policy grants by name.
pub fn find(
    caller: &Caller,
    git: &Git,
    root: &Path,
    granted: &BTreeSet<PathBuf>,
) -> Result<Secrets, Error> {
    let mut scan = Scan { caller, git, granted, secrets: Secrets::default() };
    scan.work_tree(root)?;
    let common = GitDirectories::at(caller, root).map(|git| git.common);
    if let Some(common) = common.filter(|common| !common.starts_with(root)) {
        scan.git_directory(&common)?;
    }
    scan.secrets.find_rewritten(caller, root);
    Ok(scan.secrets)
}

struct Scan<'a> {
    caller: &'a Caller,
    git: &'a Git,
    granted: &'a BTreeSet<PathBuf>,
    secrets: Secrets,
}

/// A repository, or a plain directory at the top of the workspace.
struct WorkTree<'a> {
    root: &'a Path,
    git: Option<GitDirectories>,
    /// Each tracked file, and each directory above one.
    tracked: HashMap<PathBuf, Tracked>,
}

#[derive(Clone, Copy, PartialEq)]
enum Tracked {
    Sources,
    /// Only files such as `.gitkeep`, so the directory can still be one for build output.
    Placeholders,
}

/// An untracked path whose fate depends on whether git ignores it.
struct Untracked {
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Directory,
    /// A repository of its own, to which other ignore rules apply.
    Repository,
    Generated(Generated),
}

impl Scan<'_> {
    fn work_tree(&mut self, root: &Path) -> Result<(), Error> {
        let git = GitDirectories::at(self.caller, root);
        let tracked = git.as_ref().map(|git| tracked_paths(root, git)).unwrap_or_default();
        let work_tree = WorkTree { root, git, tracked };
        let mut directories = vec![root.to_owned()];
        while !directories.is_empty() {
            let mut untracked = Vec::new();
            for directory in directories {
                self.collect(&work_tree, &directory, list(&directory)?, &mut untracked)?;
            }
            directories = self.decide(&work_tree, &untracked)?;
        }
        Ok(())
    }

    /// Returns the directories that have the name of build output but are not ignored, and so have
    /// yet to be looked into.
    fn decide(
        &mut self,
        work_tree: &WorkTree,
        untracked: &[Untracked],
    ) -> Result<Vec<PathBuf>, Error> {
        let ignored = self.ignored(work_tree, untracked)?;
        let is_secret = |one: &Untracked| one.is_secret(&ignored);
        let mut unexplored = Vec::new();
        for (index, one @ Untracked { path, kind }) in untracked.iter().enumerate() {
            if self.secrets.is_hidden(path) {
                continue;
            }
            // The grant of an ignored directory opens all of it. The grant of any other directory
            // may only be meant to make that read-only.
            let is_open = |above: &Path| self.granted.contains(above) && ignored.contains(above);
            let is_open = path.ancestors().any(is_open);
            // One mask covers a whole ignored directory, if anything in it needs one.
            let mut beneath =
                untracked[index + 1..].iter().take_while(|next| next.path.starts_with(path));
            let is_masked_whole = *kind == Kind::Directory
                && ignored.contains(&**path)
                && !work_tree.tracked.contains_key(path)
                && beneath.any(is_secret);
            if !is_open && (is_masked_whole || is_secret(one)) && self.hide(path.clone()) {
                if let Some(git) = work_tree.git.as_ref().filter(|_| !ignored.contains(&**path)) {
                    let name = path.strip_prefix(work_tree.root).expect("it is in the work tree");
                    self.secrets.unignored.entry(git.common.clone()).or_default().push(name.into());
                }
                continue;
            }
            match *kind {
                Kind::File | Kind::Directory => {}
                _ if is_open => self.generated(path, Generated::Packages)?,
                Kind::Generated(Generated::BuildOutput) if !ignored.contains(&**path) => {
                    unexplored.push(path.clone());
                }
                Kind::Generated(generated) => self.generated(path, generated)?,
                Kind::Repository => self.work_tree(path)?,
            }
        }
        Ok(unexplored)
    }

    /// Adds the untracked paths beneath `directory` to `untracked`, each after its parent.
    fn collect(
        &mut self,
        work_tree: &WorkTree,
        directory: &Path,
        entries: Entries,
        untracked: &mut Vec<Untracked>,
    ) -> Result<(), Error> {
        for (name, file_type) in entries {
            let path = directory.join(&name);
            let tracked = work_tree.tracked.get(&path).copied();
            if file_type == libc::S_IFREG && tracked.is_none() && name != ".git" {
                untracked.push(Untracked { path, kind: Kind::File });
                continue;
            } else if file_type != libc::S_IFDIR {
                continue;
            }
            let (inner, has_sources) = (list(&path)?, tracked == Some(Tracked::Sources));
            if name == ".git" || tracked.is_none() && is_git_directory(&inner) {
                self.git_directory(&path)?;
            } else if has_sources && has(&inner, &[".git"]) {
                self.work_tree(&path)?;
            } else if has_sources {
                self.collect(work_tree, &path, inner, untracked)?;
            } else if has(&inner, &[".git"]) {
                untracked.push(Untracked { path, kind: Kind::Repository });
            } else if let Some(generated) = recognise(&path, &inner) {
                untracked.push(Untracked { path, kind: Kind::Generated(generated) });
            } else {
                untracked.push(Untracked { path: path.clone(), kind: Kind::Directory });
                self.collect(work_tree, &path, inner, untracked)?;
            }
        }
        Ok(())
    }

    /// Asks git which of these it ignores.
    fn ignored<'a>(
        &self,
        WorkTree { root, git, .. }: &WorkTree,
        untracked: &'a [Untracked],
    ) -> Result<HashSet<&'a Path>, Error> {
        if untracked.is_empty() {
            return Ok(HashSet::new());
        }
        let query = |Untracked { path, kind }: &Untracked| {
            let name = path.strip_prefix(root).expect("it is in the work tree");
            // Rules such as `build/*` ignore whatever is in a directory, and not the directory.
            let any_file = if matches!(kind, Kind::Generated(_)) { "/any file" } else { "" };
            // Without the prefix, a name that starts with a colon would be pathspec magic.
            [b"./", name.as_os_str().as_bytes(), any_file.as_bytes(), b"\0"].concat()
        };
        let mut check = self.git.command(["check-ignore", "--no-index", "-z", "--stdin"]);
        check.empty_repository(false, &planner::excludes(self.caller, root, git.as_ref()));
        check
            .read(root)
            .current_dir(root)
            .env("GIT_WORK_TREE", root)
            .limit_matching(untracked.len());
        let input: Vec<_> = untracked.iter().flat_map(query).collect();
        let output = check.run_accepting(&[0, 1], &input)?;
        let matched: HashSet<_> = output.split_inclusive(|&byte| byte == 0).collect();
        let ignored = untracked.iter().filter(|one| matched.contains(&*query(one)));
        Ok(ignored.map(|one| &*one.path).collect())
    }

    fn generated(&mut self, directory: &Path, generated: Generated) -> Result<(), Error> {
        for found in generated::search(directory, generated)? {
            match found {
                Found::GitDirectory(path) => self.git_directory(&path)?,
                Found::Secret(path) => _ = self.hide(path),
                Found::Packages(path) => self.generated(&path, Generated::Packages)?,
            }
        }
        Ok(())
    }

    fn git_directory(&mut self, directory: &Path) -> Result<(), Error> {
        for (name, file_type) in list(directory)? {
            let path = directory.join(&name);
            let is_capitals = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
            if self.granted.contains(&path) || ![libc::S_IFREG, libc::S_IFDIR].contains(&file_type)
            {
                continue;
            }
            match name.to_str() {
                Some("config" | "config.worktree") if file_type == libc::S_IFREG => {
                    self.secrets.configs.push(path);
                }
                Some("modules" | "worktrees") => self.git_directories_in(&path)?,
                Some("reftable") => self.secrets.reftables.push(directory.into()),
                Some("lfs") => {
                    for (name, _) in list(&path)? {
                        if !is_in(names::LFS_DATA, &name) && !path.join(&name).is_symlink() {
                            self.hide(path.join(name));
                        }
                    }
                }
                _ if is_in(names::GIT_DATA, &name) => {}
                _ if is_in(names::GIT_TEXT, &name) || name.as_bytes().iter().all(is_capitals) => {
                    self.git_text(path, file_type)?;
                }
                _ => _ = self.hide(path),
            }
        }
        Ok(())
    }

    /// A submodule's name can have slashes, so its git directory can be at any depth.
    fn git_directories_in(&mut self, directory: &Path) -> Result<(), Error> {
        for (name, file_type) in list(directory)? {
            let path = directory.join(name);
            if file_type == libc::S_IFDIR && has(&list(&path)?, &["HEAD"]) {
                self.git_directory(&path)?;
            } else if file_type == libc::S_IFDIR {
                self.git_directories_in(&path)?;
            } else if file_type == libc::S_IFREG {
                self.hide(path);
            }
        }
        Ok(())
    }

    fn git_text(&mut self, path: PathBuf, file_type: u32) -> Result<(), Error> {
        if self.granted.contains(&path) {
            return Ok(());
        }
        if file_type == libc::S_IFDIR {
            for (name, file_type) in list(&path)? {
                self.git_text(path.join(name), file_type)?;
            }
        } else if file_type == libc::S_IFREG {
            self.secrets.texts.push(path);
        }
        Ok(())
    }

    /// Returns false if the path, or something in it, is granted by name.
    fn hide(&mut self, path: PathBuf) -> bool {
        let has_grant = self.granted.iter().any(|granted| granted.starts_with(&path));
        if !has_grant {
            self.secrets.hidden.insert(path);
        }
        !has_grant
    }
}

/// What cannot be listed counts as empty. It is not copied, and is hidden where it could be overlaid.
fn list(directory: &Path) -> Result<Entries, Error> {
    match tree::list(directory) {
        Ok((_, entries)) => Ok(entries),
        Err(Errno::EACCES | Errno::ENOENT | Errno::ENOTDIR) => Ok(Vec::new()),
        Err(error) => Err(at(directory)(error.into())),
    }
}

pub fn has(entries: &Entries, names: &[&str]) -> bool {
    entries.iter().any(|(name, _)| is_in(names, name))
}

fn is_git_directory(entries: &Entries) -> bool {
    ["HEAD", "objects", "refs"].iter().all(|name| has(entries, &[name]))
}

fn tracked_paths(root: &Path, git: &GitDirectories) -> HashMap<PathBuf, Tracked> {
    let mut all = HashMap::new();
    for (name, _) in git.tracked() {
        let is_placeholder = name.file_name().is_some_and(|name| is_in(names::PLACEHOLDERS, name));
        let tracked = if is_placeholder { Tracked::Placeholders } else { Tracked::Sources };
        for place in name.ancestors().map(|above| root.join(above)) {
            if all.get(&place) == Some(&Tracked::Sources) {
                break;
            }
            all.insert(place, tracked);
        }
    }
    all
}

impl Untracked {
    fn is_secret(&self, ignored: &HashSet<&Path>) -> bool {
        let name = self.path.file_name().unwrap_or_default();
        let is_ignored = ignored.contains(&*self.path);
        match self.kind {
            Kind::Generated(Generated::Packages) => false,
            // A name such as `bin` says nothing inside a directory that is ignored for another reason.
            Kind::Generated(Generated::BuildOutput) => {
                self.path.parent().is_some_and(|parent| ignored.contains(parent))
            }
            Kind::Repository if is_ignored => {
                !is_in(names::BUILD_DIRECTORIES, name) && !is_in(names::PACKAGE_DIRECTORIES, name)
            }
            Kind::Directory if is_ignored && access(&self.path, AccessFlags::R_OK).is_err() => true,
            Kind::Directory | Kind::Repository => is_in(CREDENTIAL_DIRECTORIES, name),
            Kind::File => is_secret_file(&self.path, name, is_ignored),
        }
    }
}

fn is_secret_file(path: &Path, name: &OsStr, is_ignored: bool) -> bool {
    if is_in(TEMPLATES, name) || is_in(names::PLACEHOLDERS, name) {
        return false;
    }
    let has_secret_name = is_in(CREDENTIAL_FILES, name) || is_in(KEYS, name);
    if !has_secret_name && (is_in(names::BUILD_FILES, name) || is_ignored && has_source(path)) {
        return false;
    }
    let mut start = Vec::new();
    match host::open_regular(path).and_then(|file| file.take(256).read_to_end(&mut start)) {
        Ok(0) => false,
        _ if has_secret_name || is_private_key(&start) => true,
        // A compiled program has no extension to go by.
        _ => is_ignored && !start.starts_with(b"\x7fELF"),
    }
}

/// Whether a file beside it shows that a compiler or a configure script made it.
fn has_source(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    let mut sources = names::SOURCE_EXTENSIONS.iter().filter(|(made, _)| extension == *made);
    sources
        .any(|(_, sources)| sources.split(' ').any(|source| path.with_extension(source).exists()))
}

/// In PEM, or as Google Cloud's JSON.
fn is_private_key(start: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
    start.starts_with(b"-----BEGIN") && has("PRIVATE KEY")
        || start.starts_with(b"{") && has("\"private_key_id\"")
}
