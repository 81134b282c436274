//! Parses git's index, in its versions 2 to 4. `gitformat-index(5)` describes the format.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host;

pub const MAX_BYTES: u64 = 1 << 30;

const GITLINK: u32 = 0o160_000;
const CE_EXTENDED: u16 = 0x4000;
pub const CE_NAMEMASK: u16 = 0x0fff;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub mode: u32,
    /// The bytes before the name: stat data, object id and flags.
    pub header: &'a [u8],
}

impl Entry<'_> {
    /// The low 32 bits of the seconds and nanoseconds of the file's ctime, and of its inode number.
    pub(super) fn identity(&self) -> [u32; 3] {
        let fields = self.header.as_chunks().0;
        [0, 1, 5].map(|field| u32::from_be_bytes(fields[field]))
    }
}

/// The modes of the tracked files, by their paths from the root of the work tree.
pub(super) type Index = BTreeMap<Vec<u8>, u32>;

pub(super) fn read(git_directory: &Path, hash_bytes: usize) -> Index {
    let mut index = Index::new();
    visit(git_directory, hash_bytes, |name, entry| _ = index.insert(name.into(), entry.mode));
    index
}

/// The paths at which `git status` looks for a submodule, and runs git if it finds one.
pub(super) fn gitlinks(git_directory: &Path, hash_bytes: usize) -> Vec<PathBuf> {
    let path = |name: &[u8]| {
        PathBuf::from(OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or(name)))
    };
    let mut found = Vec::new();
    visit(git_directory, hash_bytes, |name, entry| {
        found.extend((entry.mode & libc::S_IFMT == GITLINK).then(|| path(name)));
    });
    // In a split index, an entry with no name takes that of an entry in the shared file.
    if found.contains(&PathBuf::new()) {
        visit(git_directory, hash_bytes, |name, _| found.push(path(name)));
    }
    found
}

/// The index, after the files in which a split index keeps most names.
pub(super) fn files(git_directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(git_directory).into_iter().flatten().flatten();
    let shared = entries.filter(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex."));
    shared.map(|entry| entry.path()).chain([git_directory.join("index")])
}

pub(super) fn visit(git_directory: &Path, hash_bytes: usize, mut each: impl FnMut(&[u8], Entry)) {
    for path in files(git_directory) {
        let bytes = host::open_regular(&path).and_then(|file| host::read_at_most(file, MAX_BYTES));
        parse(&bytes.unwrap_or_default(), hash_bytes, &mut each);
    }
}

/// Returns what follows the entries. Stops at the first damage, as git would.
pub fn parse<'a>(
    bytes: &'a [u8],
    hash_bytes: usize,
    mut each: impl FnMut(&[u8], Entry<'a>),
) -> Option<&'a [u8]> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (version, count, mut rest) =
        (number(bytes, 4)?, number(bytes, 8)?, bytes.strip_prefix(b"DIRC")?.get(8..)?);
    let mut name = Vec::new();
    for _ in 0..count {
        let flags = u16::from_be_bytes(*rest.get(40 + hash_bytes..)?.first_chunk()?);
        let mut start = 42 + hash_bytes + 2 * usize::from(flags & CE_EXTENDED != 0);
        let entry = Entry { mode: number(rest, 24)?, header: rest.get(..start)? };
        // Version 4 says how much of the last name to drop, and has no padding.
        let mut dropped = name.len();
        if version == 4 {
            let digits = rest.get(start..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
            dropped = rest[start..][..digits].iter().fold(0, |sum: usize, byte| {
                (sum << 7).wrapping_add(usize::from(byte & 0x7f) + usize::from(byte >> 7))
            });
            start += digits;
        }
        // Git ignores that number in the first entry.
        name.truncate(name.len().saturating_sub(dropped));
        let end = match flags & CE_NAMEMASK {
            CE_NAMEMASK => start + memchr::memchr(0, rest.get(start..)?)?,
            length => start + usize::from(length).checked_sub(name.len())?,
        };
        name.extend(rest.get(start..end)?);
        if name.len() <= libc::PATH_MAX as usize {
            each(&name, entry);
        }
        rest = rest.get(if version == 4 { end + 1 } else { (end + 8) & !7 }..)?;
    }
    Some(rest)
}
