//! Reads the refs of a git directory. No git runs for this, so a command's files are only ever data.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::reftable;
use crate::host;

/// For all the files together.
const MAX_BYTES: u64 = 256 << 20;
/// What a command's files may take beyond twice the snapshot's. Parsing multiplies it by up to 25.
const MAX_ADDED_BYTES: u64 = 8 << 20;
pub const STASH: &[u8] = b"refs/stash";
const STASH_LOG: &str = "logs/refs/stash";

/// The files that hold refs, by their paths in the git directory.
#[derive(Clone)]
pub struct Storage {
    files: BTreeMap<PathBuf, Vec<u8>>,
    /// How many more bytes may be inserted.
    room: u64,
}

#[derive(Default)]
pub struct Refs {
    /// What each ref that is not symbolic holds, which ought to be an object's id in hexadecimal.
    /// The refs of a linked worktree start with `worktrees/NAME/`.
    pub values: BTreeMap<Vec<u8>, String>,
    /// The id and message of each entry, the newest first.
    pub stashes: Vec<(String, Vec<u8>)>,
}

/// Whether a file at this path in a git directory is part of the [`Storage`].
pub fn holds_refs(path: &Path) -> bool {
    let mut names = path.iter();
    if names.next().is_some_and(|name| name == "worktrees") && names.next().is_some() {
        return is_storage(names.as_path());
    }
    is_storage(path)
}

fn is_storage(path: &Path) -> bool {
    let is_file = ["HEAD", "packed-refs", STASH_LOG].iter().any(|name| path == Path::new(name));
    (is_file || path.starts_with("refs") || path.starts_with("reftable"))
        && path.extension().is_none_or(|extension| extension != "lock")
}

impl Storage {
    pub fn read(git_directory: &Path) -> io::Result<Self> {
        let mut pending = Vec::from(["logs/refs/stash", "packed-refs"].map(PathBuf::from));
        let linked = fs::read_dir(git_directory.join("worktrees")).into_iter().flatten().flatten();
        let linked = linked.map(|entry| Path::new("worktrees").join(entry.file_name()));
        for worktree in linked.chain([PathBuf::new()]) {
            pending.extend(["HEAD", "refs", "reftable"].map(|name| worktree.join(name)));
        }
        let mut storage = Self { files: BTreeMap::new(), room: MAX_BYTES };
        while let Some(name) = pending.pop() {
            match storage.visit(&git_directory.join(&name), name, &mut pending) {
                Err(error) if is_out_of_reach(&error) => {}
                result => result?,
            }
        }
        Ok(storage)
    }

    fn visit(&mut self, path: &Path, name: PathBuf, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        let metadata = path.symlink_metadata()?;
        if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(name.join(entry?.file_name()));
            }
        } else if metadata.is_file() && holds_refs(&name) {
            self.insert(name, path)?;
        }
        Ok(())
    }

    pub fn insert(&mut self, name: PathBuf, file: &Path) -> io::Result<()> {
        let file = host::open_regular(file)?;
        if file.metadata()?.len() > self.room {
            return Err(io::Error::other("the files that hold refs are too large"));
        }
        let contents = host::read_at_most(file, self.room)?;
        self.room -= contents.len() as u64;
        self.files.insert(name, contents);
        Ok(())
    }

    pub fn remove(&mut self, name: &Path) {
        self.files.remove(name);
    }

    /// Adds the files of a linked worktree's own directory.
    pub fn mount(&mut self, directory: &Path, own: Self) {
        self.files.extend(own.files.into_iter().map(|(name, text)| (directory.join(name), text)));
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let files: Vec<_> =
            self.files.iter().map(|(name, text)| (name.as_os_str(), text)).collect();
        fs::write(path, postcard::to_allocvec(&files).map_err(io::Error::other)?)
    }

    pub fn load(path: &Path) -> io::Result<Self> {
        let saved = host::read_at_most(File::open(path)?, 2 * MAX_BYTES)?;
        let files: Vec<(std::ffi::OsString, Vec<u8>)> =
            postcard::from_bytes(&saved).map_err(io::Error::other)?;
        let files = files.into_iter().map(|(name, text)| (name.into(), text)).collect();
        Ok(Self { files, room: 2 * saved.len() as u64 + MAX_ADDED_BYTES })
    }

    pub fn is_reftable(&self) -> bool {
        self.files.contains_key(Path::new("reftable/tables.list"))
    }

    pub fn refs(&self, is_reftable: bool) -> io::Result<Refs> {
        let mut refs = if is_reftable { self.in_tables()? } else { self.in_files() };
        match refs.values.remove(STASH) {
            Some(top) if refs.stashes.iter().all(|(id, _)| *id != top) => {
                refs.stashes.insert(0, (top, Vec::new()));
            }
            _ => {}
        }
        refs.stashes.retain(|(id, _)| id.bytes().any(|digit| digit != b'0'));
        Ok(refs)
    }

    fn lines(&self, name: &Path) -> impl DoubleEndedIterator<Item = &[u8]> + use<'_> {
        let text = self.files.get(name).map_or(&[][..], Vec::as_slice);
        text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
    }

    fn in_files(&self) -> Refs {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_ascii_lowercase();
        let mut refs = Refs::default();
        for line in self.lines(Path::new("packed-refs")).filter(|line| !b"#^".contains(&line[0])) {
            let (id, name) = split_at(line, b' ');
            refs.values.insert(name.into(), text(id));
        }
        for (path, contents) in &self.files {
            let name = path.as_os_str().as_bytes();
            let is_other = |name: &str| path.ends_with(name) && !path.starts_with("refs");
            if contents.starts_with(b"ref:") {
                refs.values.remove(name);
            } else if !is_other("packed-refs") && !is_other(STASH_LOG) {
                refs.values.insert(name.into(), text(contents.trim_ascii()));
            }
        }
        // A line is "OLD NEW NAME <ADDRESS> TIME ZONE", a tab and the message.
        for line in self.lines(Path::new(STASH_LOG)).rev() {
            let (id, rest) = split_at(split_at(line, b' ').1, b' ');
            refs.stashes.push((text(id), split_at(rest, b'\t').1.into()));
        }
        refs
    }

    fn in_tables(&self) -> io::Result<Refs> {
        let mut refs = Refs::default();
        for list in self.files.keys().filter(|name| name.ends_with("reftable/tables.list")) {
            let table = |name| self.files.get(&list.with_file_name(OsStr::from_bytes(name)));
            let tables: Option<Vec<_>> =
                self.lines(list).map(|name| Some(table(name)?.as_slice())).collect();
            let stack = tables.and_then(|tables| reftable::read(&tables));
            let stack = stack.ok_or_else(|| {
                io::Error::other(format!("a table that {} names is damaged", list.display()))
            })?;
            let worktree = list.ancestors().nth(2).unwrap_or(Path::new(""));
            if worktree.as_os_str().is_empty() {
                refs.stashes = stack.stashes;
            }
            let prefix = worktree.join("");
            for (name, id) in stack.values {
                refs.values.insert([prefix.as_os_str().as_bytes(), &name].concat(), id);
            }
        }
        Ok(refs)
    }
}

/// Git passes over such a ref too.
fn is_out_of_reach(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

fn split_at(line: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr::memchr(separator, line).map_or((line, &[]), |at| (&line[..at], &line[at + 1..]))
}
