//! Lists what git's object stores contain, from file names and pack indexes alone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::host::{self, Caller, Resolved};

/// A pack index of version 2 starts with this, and then has a table of 256 cumulative counts.
const INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const INDEX_IDS_OFFSET: usize = INDEX_HEADER.len() + 256 * 4;

/// The object store in `git_directory`, and then those that it borrows from as alternates.
pub fn object_stores(caller: &Caller, git_directory: &Path) -> Vec<PathBuf> {
    find_stores(caller, git_directory).into_iter().map(|store| store.path).collect()
}

pub(super) fn find_stores(caller: &Caller, git_directory: &Path) -> Vec<Resolved> {
    let own = caller.existing(&git_directory.join("objects")).filter(|found| found.is_dir());
    let mut stores = Vec::from_iter(own);
    let mut next = 0;
    while let Some(store) = stores.get(next).map(|store| store.path.clone()) {
        next += 1;
        let text = host::read_settings(&store.join("info/alternates")).unwrap_or_default();
        for line in text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            // A command may have written the line, so it counts only if it names a store.
            if let Some(found) = caller.existing(&store.join(OsStr::from_bytes(line)))
                && found.path.join("pack").is_dir()
                && stores.iter().all(|known| known.path != found.path)
            {
                stores.push(found);
            }
        }
    }
    stores
}

/// A file of a store. Its name is a hash, so what it contains never changes.
pub(super) enum ObjectFile {
    /// The object's id, in hexadecimal.
    Loose(String),
    /// The path of the pack's index.
    Pack(PathBuf),
}

pub(super) fn list(store: &Path) -> io::Result<Vec<ObjectFile>> {
    let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut files = Vec::new();
    for directory in names_in(store)? {
        if directory == "pack" {
            let names = names_in(&store.join("pack"))?;
            let indexes = names.iter().filter(|name| name.ends_with(".idx"));
            files.extend(indexes.map(|name| ObjectFile::Pack(store.join("pack").join(name))));
        } else if directory.len() == 2 && is_hex(&directory) {
            let names = names_in(&store.join(&directory))?;
            let ids = names.iter().filter(|name| is_hex(name));
            files.extend(ids.map(|rest| ObjectFile::Loose(format!("{directory}{rest}"))));
        }
    }
    Ok(files)
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(directory) {
        // Git removes a directory once it has packed the objects in it.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect(),
    }
}

impl ObjectFile {
    pub fn name(&self) -> &[u8] {
        match self {
            Self::Loose(id) => id.as_bytes(),
            Self::Pack(index) => index.file_name().unwrap_or_default().as_bytes(),
        }
    }

    pub fn is_from_promisor(&self) -> bool {
        matches!(self, Self::Pack(index) if index.with_extension("promisor").exists())
    }

    pub fn contains(&self, id: &str) -> io::Result<bool> {
        let index = match self {
            Self::Loose(own) => return Ok(own == id),
            Self::Pack(index) => index,
        };
        let wanted = hex::decode(id).map_err(io::Error::other)?;
        let (file, count) = open_index(index)?;
        let (mut low, mut high, mut entry) = (0, count, vec![0; wanted.len()]);
        while low < high {
            let middle = low.midpoint(high);
            file.read_exact_at(&mut entry, (INDEX_IDS_OFFSET + middle * wanted.len()) as u64)?;
            match entry.cmp(&wanted) {
                std::cmp::Ordering::Equal => return Ok(true),
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Ok(false)
    }

    /// The ids come in the order of the pack, in which git reads objects fastest.
    pub fn ids(&self, hash_bytes: usize) -> io::Result<Box<dyn Iterator<Item = String>>> {
        let index = match self {
            Self::Loose(id) => return Ok(Box::new(std::iter::once(id.clone()))),
            Self::Pack(index) => index,
        };
        // After the ids come a checksum for each object, and then each one's offset in the pack.
        let (file, count) = open_index(index)?;
        let offsets_start = count * (hash_bytes + 4);
        if file.metadata()?.len() < (INDEX_IDS_OFFSET + offsets_start + count * 4) as u64 {
            return Err(damaged(index));
        }
        let mut tables = vec![0; offsets_start + count * 4];
        file.read_exact_at(&mut tables, INDEX_IDS_OFFSET as u64)?;
        let mut order: Vec<_> = (0..count).collect();
        order.sort_unstable_by_key(|entry| &tables[offsets_start + entry * 4..][..4]);
        let id = move |entry| hex::encode(&tables[entry * hash_bytes..][..hash_bytes]);
        Ok(Box::new(order.into_iter().map(id)))
    }
}

/// Also returns the number of objects.
fn open_index(path: &Path) -> io::Result<(File, usize)> {
    let file = host::open_regular(path)?;
    let mut start = [0; INDEX_IDS_OFFSET];
    if file.read_exact_at(&mut start, 0).is_err() || !start.starts_with(INDEX_HEADER) {
        return Err(damaged(path));
    }
    let count = u32::from_be_bytes(*start.last_chunk().expect("the table is not empty"));
    Ok((file, count as usize))
}

fn damaged(index: &Path) -> io::Error {
    io::Error::other(format!("{} is not a whole pack index of version 2", index.display()))
}
