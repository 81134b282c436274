//! The names in git's index, in its versions 2 to 4.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::host;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub mode: u32,
}

/// The tracked files, by their paths from the root of the work tree.
pub(super) type Index = BTreeMap<Vec<u8>, Entry>;

pub(super) fn read(git_directory: &Path, hash_bytes: usize) -> Index {
    // A split index keeps most names in another file.
    let names =
        fs::read_dir(git_directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let shared = names.filter(|name| name.as_encoded_bytes().starts_with(b"sharedindex."));
    let mut index = Index::new();
    for name in shared.chain(["index".into()]) {
        let bytes = host::open_regular(&git_directory.join(name))
            .and_then(|file| host::read_at_most(file, 1 << 30));
        parse(&bytes.unwrap_or_default(), hash_bytes, &mut index);
    }
    index
}

/// Stops at the first damage, as git would.
pub(super) fn parse(bytes: &[u8], hash_bytes: usize, index: &mut Index) -> Option<()> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (version, count, mut rest) =
        (number(bytes, 4)?, number(bytes, 8)?, bytes.strip_prefix(b"DIRC")?.get(8..)?);
    let mut name = Vec::new();
    for _ in 0..count {
        let entry = Entry { mode: number(rest, 24)? };
        let has_more_flags = rest.get(40 + hash_bytes)? & 0x40 != 0;
        let mut start = 42 + hash_bytes + 2 * usize::from(has_more_flags);
        // Version 4 says how much of the last name to drop, and has no padding.
        let mut dropped = name.len();
        if version == 4 {
            let digits = rest.get(start..)?.iter().take(3).position(|byte| byte & 0x80 == 0)? + 1;
            dropped = rest[start..][..digits].iter().fold(0, |sum, byte| {
                (sum << 7) + usize::from(byte & 0x7f) + 1 - usize::from(byte & 0x80 == 0)
            });
            start += digits;
        }
        let end = start + memchr::memchr(0, rest.get(start..)?)?;
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(&rest[start..end]);
        (name.len() <= 4096).then(|| index.insert(name.clone(), entry))?;
        rest = rest.get(if version == 4 { end + 1 } else { (end + 8) & !7 }..)?;
    }
    Some(())
}
