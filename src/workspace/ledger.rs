//! A git directory of our own, which the command never sees. It holds the state that the command
//! started from, and writes the patch. Git reads the copy only before the command has run.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::changes::{Change, Version};
use super::{Error, at};
use crate::host::{self, Caller};
use crate::resolve::GitDirectories;

/// The copy has the original's times and sizes, and nothing else that the index knows.
const CONFIG: &str = "[core]
repositoryformatversion = 1
checkstat = minimal
trustctime = false
fsmonitor = false
splitindex = false
untrackedcache = false
safecrlf = false
hookspath = /dev/null
compression = 1
";

pub struct Ledger {
    directory: PathBuf,
    /// Each has ignore rules of its own alone.
    submodules: HashSet<PathBuf>,
    tracked_there: HashSet<PathBuf>,
}

pub struct Entry {
    mode: u32,
    id: String,
}

impl Ledger {
    /// `git` is where the copy's and the original's git directories are, if it is a repository.
    pub fn open(
        directory: PathBuf,
        tree: &Path,
        git: Option<[&GitDirectories; 2]>,
    ) -> Result<Self, Error> {
        let ledger = Self { directory, submodules: HashSet::new(), tracked_there: HashSet::new() };
        ledger.furnish(git).map_err(at(&ledger.directory))?;
        // It also fails for a file that cannot be read, or a nested repository with no commit.
        ledger.start(&["add", "--all", "--ignore-errors"], tree, Some("copied"), b"")?;
        Ok(ledger)
    }

    fn furnish(&self, git: Option<[&GitDirectories; 2]>) -> io::Result<()> {
        let own = |name: &str| self.directory.join(name);
        ["objects", "refs", "info", "rules"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(own(name)))?;
        fs::write(own("HEAD"), "ref: refs/heads/before\n")?;
        let is_sha256 = git.is_some_and(|[_, original]| original.is_sha256);
        fs::write(
            own("config"),
            [CONFIG, if is_sha256 { "[extensions]\nobjectformat = sha256\n" } else { "" }].concat(),
        )?;
        let Some([copied, original]) = git else { return Ok(()) };
        symlink(copied.common.join("objects"), own("copied"))?;
        symlink(original.common.join("objects"), own("original"))?;
        let excludes =
            original.excludes.iter().cloned().chain([copied.common.join("info/exclude")]);
        let excludes: Vec<_> =
            excludes.filter_map(|path| host::read_settings(&path).ok()).collect();
        fs::write(own("info/exclude"), excludes.join(&b'\n'))?;
        for entry in fs::read_dir(&copied.own)? {
            let name = entry?.file_name();
            if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
                // Git reads again each file that is as new as the index.
                let (mut from, mut to) = (
                    host::open_regular(&copied.own.join(&name))?,
                    File::create(self.directory.join(name))?,
                );
                io::copy(&mut from, &mut to)
                    .and_then(|_| to.set_modified(from.metadata()?.modified()?))?;
            }
        }
        Ok(())
    }

    /// Of the repository at `top`, which is a path from `root`.
    pub fn note_submodules(&mut self, caller: &Caller, root: &Path, top: &Path) {
        let is_submodule = top.parent().is_some();
        let git = GitDirectories::at(caller, &root.join(top))
            .filter(|_| is_submodule || root.join(".gitmodules").exists());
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
            self.tracked_there.extend(is_submodule.then_some(path));
        }
    }

    /// What was tracked, or at least not ignored, at the start.
    pub fn entries(&self) -> Result<HashMap<PathBuf, Entry>, Error> {
        let listed = self.git(&["ls-files", "-z", "--stage"], b"")?;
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
        let mut bytes = self.git(&["cat-file", "blob", &entry.id], b"")?;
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
            let path = self.directory.join("rules").join(path);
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
            fs::create_dir_all(self.directory.join("rules").join(top)).map_err(at(top))?;
            let found =
                self.git_in(top, &["check-ignore", "--no-index", "-z", "--stdin"], &names)?;
            let names = found.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(b"./"));
            ignored.extend(names.map(|name| top.join(OsStr::from_bytes(name))));
        }
        Ok(ignored)
    }

    /// A tree of just these files. Fast-import's own trees take quadratic time in a large directory.
    fn tree<'a>(
        &self,
        files: impl Iterator<Item = (&'a Path, &'a Version)> + Clone,
    ) -> Result<String, Error> {
        let mut blobs = Vec::new();
        for (_, Version { bytes, .. }) in files.clone() {
            blobs.extend(format!("blob\nmark :1\ndata {}\n", bytes.len()).bytes());
            blobs.extend_from_slice(bytes);
            blobs.extend(b"\nget-mark :1\n");
        }
        let ids = self.git(&["fast-import", "--quiet"], &blobs)?;
        let mut entries: Vec<_> = files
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
        if self.git(&["ls-files", "-z"], b"")?.iter().filter(|&&byte| byte == 0).count()
            != ids.iter().filter(|&&byte| byte == b'\n').count()
        {
            return Err(Error("git refuses the name of a changed file".into()));
        }
        Ok(String::from_utf8_lossy(&self.git(&["write-tree"], b"")?).trim().into())
    }

    pub fn patch(&self, changes: &[Change]) -> Result<Vec<u8>, Error> {
        let before = self.tree(
            changes.iter().filter_map(|change| Some((&*change.path, change.old.as_ref()?))),
        )?;
        let after = self.tree(
            changes.iter().filter_map(|change| Some((&*change.path, change.new.as_ref()?))),
        )?;
        // The attributes of the user's own could make a text of a binary file.
        let diff = [
            "-c",
            "core.attributesfile=/dev/null",
            "-c",
            "diff.suppressblankempty=false",
            "diff-tree",
            "--patch",
            "--binary",
            "--find-renames",
            &before,
            &after,
        ];
        let _ = fs::remove_file(self.directory.join("index"));
        self.git(&diff, b"")
    }

    fn git(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        self.git_in(Path::new(""), args, input)
    }

    fn git_in(&self, top: &Path, args: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        // Only what writes nothing sees the original's objects: git renews the time of one that it reuses.
        let objects = ["cat-file", "ls-files"].contains(&args[0]).then_some("original");
        let ended = self.start(args, &self.directory.join("rules").join(top), objects, input)?;
        match (ended.status.code(), args[0]) {
            (Some(0), _) | (Some(1), "check-ignore") => Ok(ended.stdout),
            _ => {
                Err(Error(format!("git failed: {}", String::from_utf8_lossy(&ended.stderr).trim())))
            }
        }
    }

    fn start(
        &self,
        args: &[&str],
        tree: &Path,
        objects: Option<&str>,
        input: &[u8],
    ) -> Result<Output, Error> {
        let mut git = Command::new("git");
        let kept = ["PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
        git.env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)));
        // A relative entry would be looked up in the tree.
        let search_path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        git.envs(
            std::env::join_paths(
                std::env::split_paths(&search_path).filter(|place| place.is_absolute()),
            )
            .map(|path| ("PATH", path)),
        );
        git.env("GIT_DIR", &self.directory).env("GIT_WORK_TREE", tree).current_dir(tree).args(args);
        let alternates = objects.map_or(String::new(), |name| format!("../{name}\n"));
        let info = self.directory.join("objects/info");
        fs::create_dir_all(&info)
            .and_then(|()| fs::write(info.join("alternates"), alternates))
            .map_err(at(&info))?;
        // In a group of its own, so that a second Ctrl-C does not cost the patch.
        let started = git
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut git = started.map_err(|error| {
            Error(format!(
                "starting git failed: {}; a workspace needs it on PATH",
                host::describe(&error)
            ))
        })?;
        let mut stdin = git.stdin.take().expect("it is piped");
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            git.wait_with_output().map_err(at(Path::new("git")))
        })
    }
}
