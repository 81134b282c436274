//! Finds what the command changed, by comparing its tree with the manifest.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, readlinkat};
use nix::sys::stat::fstat;

use super::copy::Manifest;
use super::ledger::Ledger;
use super::{Error, at};
use crate::host;
use crate::host::tree::{self, Mark};

/// Of the changed files, before and after, which are held in memory.
const MAX_BYTES: u64 = 1 << 30;

/// A file or link, as git records it.
#[derive(PartialEq)]
pub struct Version {
    pub mode: u32,
    pub bytes: Vec<u8>,
}

pub struct Change {
    pub path: PathBuf,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// The host's file when it was copied.
    pub original: Option<Mark>,
    /// All of the new file's, of which git records one bit.
    pub permissions: u32,
}

/// The command must be dead. `is_kept_out` is asked about paths from the top.
pub fn find(
    [original, copy]: [&Path; 2],
    manifest: &Manifest,
    ledger: &Ledger,
    is_kept_out: impl Fn(&Path) -> bool + Sync,
) -> Result<Vec<Change>, Error> {
    let now: BTreeMap<_, _> = scan(copy, &is_kept_out)?.into_iter().collect();
    // One moves with its directory.
    let stand_ins = manifest.values().filter(|was| was.original.is_none());
    let stand_ins: HashSet<_> = stand_ins.map(|was| was.copy.inode).collect();
    let touched = now.iter().filter(|&(path, mark)| {
        manifest.get(path).is_none_or(|was| was.copy != *mark)
            && !(mark.size == 0 && stand_ins.contains(&mark.inode))
    });
    let gone = manifest.iter().filter(|&(path, was)| {
        was.original.is_some()
            && !now.contains_key(path)
            && !path.iter().any(is_git)
            && !is_kept_out(path)
    });
    let mut paths: Vec<_> =
        touched.map(|(path, _)| &**path).chain(gone.map(|(path, _)| &**path)).collect();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    paths.retain(|path| !path.ends_with(".gitignore") || !is_kept_out(path));
    paths.sort();

    let mut room = MAX_BYTES;
    let mut read_copy = |path: &Path| {
        tree::reclaim(&copy.join(path));
        read(&copy.join(path), &mut room).map(|(version, _)| version).map_err(at(&copy.join(path)))
    };
    let is_rules =
        |(path, mark): &(&PathBuf, &Mark)| path.ends_with(".gitignore") && mark.is(libc::S_IFREG);
    let rules = now.iter().filter(is_rules).map(|(path, _)| Ok((&**path, read_copy(path)?.bytes)));
    let (ignored, saved) =
        (ledger.ignored(rules.collect::<Result<_, Error>>()?, &paths)?, ledger.entries()?);
    paths.retain(|&path| saved.contains_key(path) || !ignored.contains(path));
    let after = paths.iter().map(|&path| now.get(path).map(|_| read_copy(path)).transpose());
    let after = after.collect::<Result<Vec<_>, _>>()?;

    let mut changes = Vec::new();
    for (path, new) in paths.into_iter().zip(after) {
        let was = manifest.get(path).and_then(|was| was.original);
        let old = was.map(|was| match (read(&original.join(path), &mut room), saved.get(path)) {
            (Ok((version, mark)), _) if mark == was => Ok(version),
            (Err(error), _) if error.kind() == io::ErrorKind::FileTooLarge => Err(at(path)(error)),
            // The host has changed it too, and that must not look like the command's undoing it.
            (_, Some(entry)) => ledger.version(entry, was.size),
            (_, None) => Err(Error(format!(
                "{} has changed on the host too, and git has no copy of what it was",
                path.display()
            ))),
        });
        let change = Change {
            path: path.into(),
            old: old.transpose()?,
            new,
            original: was,
            permissions: now.get(path).map_or(0, |mark| mark.mode & 0o777),
        };
        changes.extend(Some(change).filter(|change| change.old != change.new));
    }
    Ok(changes)
}

/// Also as a file system that ignores case, or Windows, would read it.
fn is_git(name: &std::ffi::OsStr) -> bool {
    let mut parts = name.as_bytes().split(|byte| b"\\:".contains(byte));
    parts.any(|part| {
        let end = part.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
        [&b".git"[..], b"git~1"].iter().any(|git| part[..end].eq_ignore_ascii_case(git))
    })
}

fn scan(
    root: &Path,
    is_kept_out: &(impl Fn(&Path) -> bool + Sync),
) -> Result<Vec<(PathBuf, Mark)>, Error> {
    tree::each_directory(root, |directory, found| {
        let failed = |error: nix::Error| (directory.into(), error.into());
        let ((handle, entries), mut below) =
            (tree::list_own(&root.join(directory)).map_err(failed)?, Vec::new());
        for (name, kind) in entries {
            let path = directory.join(&name);
            match kind {
                _ if is_git(&name) || is_kept_out(&path) && name != ".gitignore" => {}
                libc::S_IFDIR => below.push(path),
                libc::S_IFREG | libc::S_IFLNK => {
                    found.push((path, Mark::of(&handle, &name).map_err(failed)?))
                }
                _ => {}
            }
        }
        Ok(below)
    })
    .map_err(Error::from)
}

/// With its mark from after the reading.
fn read(path: &Path, room: &mut u64) -> io::Result<(Version, Mark)> {
    let handle = tree::open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
    let mark = Mark::from(fstat(&handle)?);
    let too_much =
        || io::Error::new(io::ErrorKind::FileTooLarge, "with it, the changed files are over 1 GiB");
    *room = room.checked_sub(mark.size).ok_or_else(too_much)?;
    let version = if mark.is(libc::S_IFLNK) {
        Version { mode: libc::S_IFLNK, bytes: readlinkat(&handle, "")?.into_vec() }
    } else if mark.is(libc::S_IFREG) {
        let file = File::from(tree::open(path, OFlag::O_NONBLOCK)?);
        let mode = libc::S_IFREG | if mark.mode & 0o100 == 0 { 0o644 } else { 0o755 };
        Version { mode, bytes: host::read_at_most(file, mark.size)? }
    } else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    Ok((version, fstat(&handle)?.into()))
}
