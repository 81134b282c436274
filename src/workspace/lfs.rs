//! Git LFS keeps a file's contents in a store of its own, by their SHA-256, and gives git a pointer.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::host_store::{self, Sharing};
use super::record::Class;
use super::store::Kept;
use super::{Error, at};
use crate::host::{self, Caller};
use crate::planner::GitSettings;

const VERSION_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";
const MAX_POINTER_BYTES: usize = 1024;
/// An object may be this large, and 100 times the disk that it takes, which allows for compression.
const MAX_SPARSE_BYTES: u64 = 1 << 30;

pub struct Pointer {
    oid: String,
    size: u64,
}

impl Pointer {
    pub fn of(contents: impl Read) -> io::Result<Self> {
        Self::copying(contents, io::sink())
    }

    fn copying(mut contents: impl Read, mut to: impl Write) -> io::Result<Self> {
        let (mut hash, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 64 << 10]);
        loop {
            let length = contents.read(&mut buffer)?;
            if length == 0 {
                return Ok(Self { oid: hex::encode(hash.finalize()), size });
            }
            hash.update(&buffer[..length]);
            to.write_all(&buffer[..length])?;
            size += length as u64;
        }
    }

    pub fn text(&self) -> Vec<u8> {
        format!("{VERSION_LINE}oid sha256:{}\nsize {}\n", self.oid, self.size).into()
    }
}

/// Whether the filter passes these contents on as they are: an empty file, or a pointer.
pub fn needs_no_pointer(contents: &[u8]) -> bool {
    let has = |text: &[u8]| memchr::memmem::find(contents, text).is_some();
    contents.is_empty()
        || contents.len() < MAX_POINTER_BYTES
            && contents.starts_with(VERSION_LINE.as_bytes())
            && has(b"\noid sha256:")
            && has(b"\nsize ")
}

/// The store of one of the user's repositories.
pub struct Store {
    directory: PathBuf,
    sharing: Sharing,
}

impl Store {
    pub fn new(caller: &Caller, settings: &GitSettings, common: &Path) -> Self {
        let directory = settings.path(caller, "lfs.storage", common).filter(|path| path != common);
        Self { directory: directory.unwrap_or(common.join("lfs")), sharing: Sharing::of(settings) }
    }

    pub fn is_writable(&self) -> bool {
        self.directory.ancestors().find(|above| above.exists()).is_some_and(host_store::is_ours)
    }

    /// Does nothing if the store has the object, and fails if `contents` are not the object's.
    pub fn add(&self, pointer: &Pointer, contents: impl Read) -> io::Result<()> {
        let path = self.path_of(&pointer.oid);
        if path.metadata().is_ok_and(|metadata| metadata.len() == pointer.size) {
            return Ok(());
        }
        self.sharing.create(&path, 0o666, &self.directory.join("tmp"), |file| {
            if Pointer::copying(contents, file)?.oid != pointer.oid {
                return Err(io::Error::other("the LFS object's contents do not match its name"));
            }
            Ok(())
        })
    }

    /// Adds the objects that the workspace's runs put in their copy of this store.
    pub fn import(&self, kept: &Kept) -> Result<(), Error> {
        for change in kept.record.pending.iter().filter(|change| change.class == Class::Git) {
            let path = kept.record.repository.join(&change.path);
            let oid = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if oid.len() == 64
                && oid.bytes().all(|byte| byte.is_ascii_hexdigit())
                && path == self.path_of(oid)
                && let Some(new) = change.new.filter(|new| !new.is_link())
                && let Some(number) = new.file
            {
                let contents = host::open_regular(&kept.file(number)).map_err(at(&path))?;
                // Holes cost the command nothing, and would fill the user's disk.
                let on_disk = contents.metadata().map_err(at(&path))?.blocks() * 512;
                if new.size > MAX_SPARSE_BYTES + 100 * on_disk {
                    return Err(at(&path)(io::Error::other("the LFS object is mostly holes")));
                }
                let pointer = Pointer { oid: oid.into(), size: new.size };
                self.add(&pointer, contents).map_err(at(&path))?;
            }
        }
        Ok(())
    }

    fn path_of(&self, oid: &str) -> PathBuf {
        self.directory.join("objects").join(&oid[..2]).join(&oid[2..4]).join(oid)
    }
}
