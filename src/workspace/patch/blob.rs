//! One version of a file or link, as git would record it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::workspace::blob;
use crate::workspace::record::Entry;
use crate::workspace::store::Kept;

const LINK: u32 = 0o120_000;
/// A larger file is never read into memory, and so is written in the binary form.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Blob<'a> {
    /// From the repository's top.
    pub path: &'a Path,
    /// One of the three that git has for a blob.
    pub mode: u32,
    pub contents: Contents,
    /// It comes from the repository's objects, so git's conversions have been made.
    pub is_clean: bool,
}

#[derive(Clone)]
pub enum Contents {
    File { path: PathBuf, size: u64 },
    Bytes(Vec<u8>),
}

impl<'a> Blob<'a> {
    pub fn new(path: &'a Path, entry: Entry, contents: Contents) -> Self {
        let mode = match entry.mode & libc::S_IXUSR {
            _ if entry.is_link() => LINK,
            0 => 0o100_644,
            _ => 0o100_755,
        };
        Self { path, mode, contents, is_clean: false }
    }

    /// A version whose contents the workspace has.
    pub fn stored(kept: &Kept, path: &'a Path, entry: Entry) -> io::Result<Self> {
        let number = entry.file.ok_or_else(|| io::Error::other("its contents were not stored"))?;
        let contents = match entry.is_link() {
            true => Contents::Bytes(fs::read_link(kept.file(number))?.into_os_string().into_vec()),
            false => Contents::File { path: kept.file(number), size: entry.size },
        };
        Ok(Self::new(path, entry, contents))
    }

    pub fn is_link(&self) -> bool {
        self.mode == LINK
    }

    pub fn size(&self) -> u64 {
        match &self.contents {
            Contents::File { size, .. } => *size,
            Contents::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// A copy that has the contents in memory, unless they are large.
    pub fn loaded(&self) -> io::Result<Self> {
        if self.size() > MAX_TEXT_BYTES {
            return Ok(self.clone());
        }
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.each_chunk(|chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(Self { contents: Contents::Bytes(bytes), ..*self })
    }

    /// The contents of a `loaded` blob, unless they are large or binary.
    pub fn text(&self) -> Option<&[u8]> {
        match &self.contents {
            Contents::Bytes(bytes) if memchr::memchr(0, bytes).is_none() => Some(bytes),
            _ => None,
        }
    }

    pub fn each_chunk(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let (mut file, mut left) = match &self.contents {
            Contents::File { path, size } => (File::open(path)?, *size),
            Contents::Bytes(bytes) => return take(bytes),
        };
        let mut buffer = vec![0; left.min(CHUNK_BYTES) as usize];
        while left > 0 {
            let chunk = &mut buffer[..left.min(CHUNK_BYTES) as usize];
            file.read_exact(chunk)?;
            take(chunk)?;
            left -= chunk.len() as u64;
        }
        Ok(())
    }

    pub fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match &self.contents {
            Contents::File { path, .. } => Box::new(File::open(path)?),
            Contents::Bytes(bytes) => Box::new(&bytes[..]),
        })
    }

    pub fn has_contents_of(&self, other: &Blob) -> io::Result<bool> {
        Ok(self.size() == other.size() && self.id(true)? == other.id(true)?)
    }

    /// Git's name for the contents.
    pub fn id(&self, is_sha256: bool) -> io::Result<String> {
        blob::id(self.reader()?, self.size(), is_sha256)
    }
}
