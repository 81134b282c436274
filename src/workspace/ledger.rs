//! A git directory of our own, which the command never sees. It holds the state that the command
//! started from, and writes the patch. Git runs confined, and sees the copy only before the command
//! has run.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::changes::{Change, Version};
use super::{Error, at};
use crate::confined_git::{self, Git};
use crate::host::{self, Caller};
use crate::resolve::{self, GitDirectories};

/// The copy has the original's times and sizes, and nothing else that the index knows.
const CONFIG: &str = "[core]
repositoryformatversion = 1
checkstat = minimal
trustctime = false
splitindex = false
untrackedcache = false
safecrlf = false
compression = 1
";

/// Git knows the empty tree without having it stored.
const EMPTY_TREE_SHA1: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
const EMPTY_TREE_SHA256: &str = "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321";

pub struct Ledger {
    git: Git,
    directory: PathBuf,
    is_sha256: bool,
    /// The original's object stores, which git can read and cannot write.
    stores: Vec<PathBuf>,
    /// Each has ignore rules of its own alone.
    submodules: HashSet<PathBuf>,
    tracked_there: HashSet<PathBuf>,
}

pub struct Entry {
    mode: u32,
    id: String,
}

impl Ledger {
    /// `copied_git` is the copy of the original's own git directory, if it is a repository.
    pub fn open(
        caller: &Caller,
        git: Git,
        directory: PathBuf,
        [root, copy]: &[PathBuf; 2],
        original: Option<&GitDirectories>,
        copied_git: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut ledger = Self {
            git,
            directory,
            is_sha256: original.is_some_and(|original| original.is_sha256),
            stores: original
                .map_or(Vec::new(), |original| resolve::object_stores(caller, &original.common)),
            submodules: HashSet::new(),
            tracked_there: HashSet::new(),
        };
        let excludes = resolve::excludes(caller, root, original);
        ledger.create(&excludes, copied_git).map_err(at(&ledger.directory))?;
        let gitlinks = ledger.note_submodules(caller, root, Path::new(""));

        // For a submodule, `git add` would start a `git status` that obeys the submodule's config.
        let mut pathspecs = b".\0".to_vec();
        for name in gitlinks {
            pathspecs.extend([b":(exclude,literal)", name.as_os_str().as_bytes(), b"\0"].concat());
        }
        let add =
            ["add", "--all", "--ignore-errors", "--pathspec-from-file=-", "--pathspec-file-nul"];
        // Git fails for a file that it cannot read or convert, and for a nested repository with no
        // commit. The patch needs those entries only if the host changes the same file meanwhile.
        ledger
            .command_with_history(&add, copy)?
            .read(copy)
            .run_accepting(&[0, 1, 128], &pathspecs)?;
        Ok(ledger)
    }

    fn create(&self, excludes: &[u8], copied_git: Option<&Path>) -> io::Result<()> {
        let own = |name: &str| self.directory.join(name);
        for name in ["objects/info", "refs", "info", "rules"] {
            fs::create_dir_all(own(name))?;
        }
        fs::write(own("HEAD"), "ref: refs/heads/before\n")?;
        let extensions = if self.is_sha256 { "[extensions]\nobjectformat = sha256\n" } else { "" };
        fs::write(own("config"), [CONFIG, extensions].concat())?;
        fs::write(own("info/exclude"), excludes)?;
        if let Some(store) = self.stores.first() {
            symlink(store, own("original"))?;
        }
        let Some(copied_git) = copied_git else { return Ok(()) };
        for entry in fs::read_dir(copied_git)? {
            let name = entry?.file_name();
            if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
                // Git reads again each file that is as new as the index.
                let mut from = host::open_regular(&copied_git.join(&name))?;
                let mut to = File::create(self.directory.join(name))?;
                io::copy(&mut from, &mut to)?;
                to.set_modified(from.metadata()?.modified()?)?;
            }
        }
        Ok(())
    }

    /// Notes the submodules of the repository at `top`, which is a path from `root`, and theirs.
    /// Returns every name that its index gives as a submodule, whatever is there now.
    fn note_submodules(&mut self, caller: &Caller, root: &Path, top: &Path) -> Vec<PathBuf> {
        let is_submodule = top.parent().is_some();
        let git = GitDirectories::at(caller, &root.join(top));
        let mut gitlinks = Vec::new();
        for (name, is_inner) in git.iter().flat_map(GitDirectories::tracked) {
            let path = top.join(name);
            if is_inner
                && caller
                    .existing(&root.join(&path))
                    .is_some_and(|found| found.path == root.join(&path) && found.links.is_empty())
                && self.submodules.insert(path.clone())
            {
                self.note_submodules(caller, root, &path);
            }
            gitlinks.extend(is_inner.then(|| path.clone()));
            self.tracked_there.extend(is_submodule.then_some(path));
        }
        gitlinks
    }

    /// What was tracked, or at least not ignored, at the start.
    pub fn entries(&self) -> Result<HashMap<PathBuf, Entry>, Error> {
        let listed =
            self.command_with_history(&["ls-files", "-z", "--stage"], &self.rules())?.run(b"")?;
        let entry = |line: &[u8]| {
            let (about, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let mut words = str::from_utf8(about).ok()?.split(' ');
            let entry = Entry {
                mode: u32::from_str_radix(words.next()?, 8).ok()?,
                id: words.next()?.into(),
            };
            Some((OsStr::from_bytes(&path[1..]).into(), entry))
        };
        Ok(listed.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    /// `size` is the file's own, which tells whether git had taken its carriage returns out.
    pub fn version(&self, entry: &Entry, size: u64) -> Result<Version, Error> {
        let mut bytes =
            self.command_with_history(&["cat-file", "blob", &entry.id], &self.rules())?.run(b"")?;
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        if (bytes.len() + lines.len() - 1) as u64 == size {
            bytes = lines.join(&b"\r\n"[..]);
        }
        Ok(Version { mode: entry.mode, bytes })
    }

    /// `rules` are the `.gitignore` files. Git reads them in a tree that holds nothing else.
    pub fn ignored(
        &self,
        rules: Vec<(&Path, Vec<u8>)>,
        paths: &[&Path],
    ) -> Result<HashSet<PathBuf>, Error> {
        for (path, text) in rules {
            let path = self.rules().join(path);
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, text))
                .map_err(at(&path))?;
        }
        let mut asked: HashMap<&Path, Vec<u8>> = HashMap::new();
        for path in paths.iter().filter(|path| !self.tracked_there.contains(**path)) {
            let top = path
                .ancestors()
                .skip(1)
                .find(|above| self.submodules.contains(*above))
                .unwrap_or(Path::new(""));
            // Without the prefix, a name that starts with a colon would be an option.
            asked.entry(top).or_default().extend(
                [b"./", path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes(), b"\0"]
                    .concat(),
            );
        }
        let mut ignored = HashSet::new();
        for (top, names) in asked {
            fs::create_dir_all(self.rules().join(top)).map_err(at(top))?;
            let check = ["check-ignore", "--no-index", "-z", "--stdin"];
            let found =
                self.command(&check, &self.rules().join(top))?.run_accepting(&[0, 1], &names)?;
            let names = found.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(b"./"));
            ignored.extend(names.map(|name| top.join(OsStr::from_bytes(name))));
        }
        Ok(ignored)
    }

    pub fn patch(&self, changes: &[Change]) -> Result<Vec<u8>, Error> {
        let mut files = Vec::new();
        for Change { path, old, new, .. } in changes {
            files.extend(old.as_ref().map(|old| (Path::new("old").join(path), old)));
            files.extend(new.as_ref().map(|new| (Path::new("new").join(path), new)));
        }
        let both = self.write_tree(&files)?;
        let empty = if self.is_sha256 { EMPTY_TREE_SHA256 } else { EMPTY_TREE_SHA1 };
        let [old, new] = ["old", "new"].map(|side| {
            let has_files = files.iter().any(|(path, _)| path.starts_with(side));
            if has_files { format!("{both}:{side}") } else { empty.into() }
        });
        // Git would take attributes from the index, and those could make a text of a binary file.
        let _ = fs::remove_file(self.directory.join("index"));
        self.git(&["diff-tree", "--patch", "--binary", "--find-renames", &old, &new], b"")
    }

    /// A tree of just these files. Fast-import's own trees take quadratic time in a large directory.
    fn write_tree(&self, files: &[(PathBuf, &Version)]) -> Result<String, Error> {
        let mut blobs = Vec::new();
        for (_, Version { bytes, .. }) in files {
            blobs.extend(format!("blob\nmark :1\ndata {}\n", bytes.len()).bytes());
            blobs.extend_from_slice(bytes);
            blobs.extend(b"\nget-mark :1\n");
        }
        let ids = self.git(&["fast-import", "--quiet"], &blobs)?;
        let mut entries: Vec<_> = files
            .iter()
            .zip(ids.split(|&byte| byte == b'\n'))
            .map(|((path, version), id)| (path.as_os_str().as_bytes(), version.mode, id))
            .collect();
        entries.sort_unstable();
        let entries = entries.iter().flat_map(|(path, mode, id)| {
            [format!("{mode:o} ").as_bytes(), id, b"\t", path, b"\0"].concat()
        });
        let _ = fs::remove_file(self.directory.join("index"));
        self.git(&["update-index", "-z", "--index-info"], &entries.collect::<Vec<_>>())?;
        // It passes over a path that git forbids, and the patch must not.
        let listed = self.git(&["ls-files", "-z"], b"")?;
        if listed.iter().filter(|&&byte| byte == 0).count() != files.len() {
            return Err(Error("git refuses the name of a changed file".into()));
        }
        Ok(String::from_utf8_lossy(&self.git(&["write-tree"], b"")?).trim().into())
    }

    /// A work tree that has the command's `.gitignore` files and nothing else.
    fn rules(&self) -> PathBuf {
        self.directory.join("rules")
    }

    fn git(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.command(args, &self.rules())?.run(input)?)
    }

    /// A git that has only the ledger's own objects, so that no forged one can enter the patch.
    fn command(&self, args: &[&str], work_tree: &Path) -> Result<confined_git::Command, Error> {
        self.set_alternates("")?;
        let mut command = self.git.command(args);
        command.write(&self.directory).current_dir(work_tree);
        command.env("GIT_DIR", &self.directory).env("GIT_WORK_TREE", work_tree);
        Ok(command)
    }

    /// A git that can also read the original's objects.
    fn command_with_history(
        &self,
        args: &[&str],
        work_tree: &Path,
    ) -> Result<confined_git::Command, Error> {
        let mut command = self.command(args, work_tree)?;
        if !self.stores.is_empty() {
            self.set_alternates("../original\n")?;
        }
        for store in &self.stores {
            command.read(store);
        }
        Ok(command)
    }

    fn set_alternates(&self, text: &str) -> Result<(), Error> {
        let path = self.directory.join("objects/info/alternates");
        fs::write(&path, text).map_err(at(&path))
    }
}
