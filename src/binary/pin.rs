//! The digest of a command. For a program it is the SHA-256 of its file. For a script it covers the
//! script, its interpreters and its package, wherever they are installed.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

use super::cache::{self, Cache};
use super::vet::Vetter;
use super::{Error, Program, Role, unreadable};
use crate::host::{self, Caller, Resolved};
use launcher::plan::Stamp;

const MAX_FILES: usize = 500_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest(pub [u8; 32]);

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digest = hex::FromHex::from_hex(text).map(Self);
        digest.map_err(
            |_| "a SHA-256 digest is 64 hexadecimal digits; `safe-cli pin COMMAND` prints one",
        )
    }
}

impl<'de> serde::Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coverage {
    File,
    /// The script, its interpreters and its package.
    Chain,
}

/// A command whose files have been vetted and listed.
pub struct Pin<'a> {
    caller: &'a Caller,
    /// The command's own file first.
    items: Vec<Item>,
    is_script: bool,
    /// A script with no package, whose interpreters are the system's to update, as libc is.
    stands_alone: bool,
    /// What links in the package lead to outside it.
    pub linked: Vec<Resolved>,
}

pub(super) struct Item {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// What identifies it in the digest: its kind, and its place in the package.
    pub label: Vec<u8>,
    pub is_file: bool,
}

impl<'a> Pin<'a> {
    pub fn new(caller: &'a Caller, program: &Program) -> Result<Self, Error> {
        let vetter = Vetter::new(caller);
        program
            .needs()
            .chain(&program.checkout)
            .chain(&program.library_directories)
            .try_for_each(|found| vetter.route(found))?;

        let mut items = Vec::new();
        let mut stands_alone = program.package.is_empty() && program.checkout.is_empty();
        for (role, file) in program.stages.iter().filter(|(role, _)| *role != Role::Loader) {
            let about = file.about.as_ref().expect("a stage exists");
            stands_alone &=
                *role == Role::Target || about.uid() == 0 && file.path.starts_with("/usr");
            items.push(Item::new(file.path.clone(), about, Path::new(""))?);
        }
        let mut pin =
            Self { caller, items, is_script: program.is_script, stands_alone, linked: Vec::new() };
        if program.is_script {
            pin.list_package(&vetter, program)?;
            caller.note(pin.items.iter().map(|item| (item.path.clone(), item.stamp)));
        }
        Ok(pin)
    }

    pub fn digest(&self) -> Result<(Digest, Coverage), Error> {
        match self.is_script {
            true => Ok((self.hash(&self.items, Coverage::Chain)?, Coverage::Chain)),
            false => Ok((self.hash(&self.items[..1], Coverage::File)?, Coverage::File)),
        }
    }

    /// How much `expected` covers, if it matches. Otherwise the digest that the command has.
    pub fn check(&self, expected: Digest) -> Result<Result<Coverage, Digest>, Error> {
        if self.stands_alone && self.is_file_digest(expected)? {
            return Ok(Ok(Coverage::File));
        }
        self.digest()
            .map(|(found, coverage)| if found == expected { Ok(coverage) } else { Err(found) })
    }

    /// Whether `expected` is what `sha256sum` says of a script's own file.
    pub fn is_file_digest(&self, expected: Digest) -> Result<bool, Error> {
        Ok(self.is_script && self.hash(&self.items[..1], Coverage::File)? == expected)
    }

    fn list_package(&mut self, vetter: &Vetter, program: &Program) -> Result<(), Error> {
        let mut roots: Vec<_> =
            program.package.iter().chain(&program.checkout).map(|root| root.path.clone()).collect();
        let mut listed = BTreeSet::new();
        let mut next = 0;
        while let Some(root) = roots.get(next).cloned() {
            next += 1;
            let mut pending = vec![root.clone()];
            while let Some(path) = pending.pop() {
                if path == root.join(".git") || !listed.insert(path.clone().into_os_string()) {
                    continue;
                } else if listed.len() > MAX_FILES {
                    return Err(Error::TooManyFiles(MAX_FILES));
                }
                let about = path.symlink_metadata().map_err(unreadable(&path))?;
                vetter.entry(&path, &about)?;
                if about.is_dir() {
                    let entries =
                        fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                    let mut entries: Vec<_> = entries
                        .map_err(unreadable(&path))?
                        .iter()
                        .map(|entry| entry.path())
                        .collect();
                    entries.sort_by(|one, other| other.as_os_str().cmp(one.as_os_str()));
                    pending.extend(entries);
                } else if about.is_symlink() {
                    let target = self.caller.resolve(&path).map_err(unreadable(&path))?;
                    vetter.route(&target)?;
                    roots.extend(target.about.as_ref().map(|_| target.path.clone()));
                    self.linked.push(target);
                }
                let place = path.strip_prefix(&root).unwrap_or(&path).to_owned();
                self.items.push(Item::new(path, &about, &place)?);
            }
        }
        Ok(())
    }

    fn hash(&self, items: &[Item], coverage: Coverage) -> Result<Digest, Error> {
        let cache = Cache::open(self.caller, items, coverage);
        if let Some(known) = cache.as_ref().and_then(Cache::get) {
            return Ok(known);
        }
        let mut cache = cache.filter(|_| cache::wait_until_settled(items));
        let mut buffer = vec![0; 128 << 10];
        let mut chain = Sha256::new_with_prefix("safe-cli pin 1\0");
        let mut last = Digest([0; 32]);
        for item in items {
            chain.update(&item.label);
            if item.is_file {
                last = item.hash(&mut buffer, &mut cache)?;
                chain.update(last.0);
            }
        }
        let digest =
            if coverage == Coverage::File { last } else { Digest(chain.finalize().into()) };
        cache.inspect(|cache| cache.put(digest));
        Ok(digest)
    }
}

impl Item {
    fn new(path: PathBuf, about: &Metadata, place: &Path) -> Result<Self, Error> {
        let target = if about.is_symlink() {
            fs::read_link(&path).map_err(unreadable(&path))?
        } else {
            PathBuf::new()
        };
        let kind = [(about.mode() >> 12) as u8];
        let label =
            [&kind, place.as_os_str().as_bytes(), target.as_os_str().as_bytes(), b""].join(&0);
        Ok(Self { path, stamp: about.into(), label, is_file: about.is_file() })
    }

    /// Hashes the file that was vetted, and no other. Drops `cache` if its stamp cannot be trusted.
    fn hash(&self, buffer: &mut [u8], cache: &mut Option<Cache>) -> Result<Digest, Error> {
        let failed = unreadable(&self.path);
        let mut file = host::open_regular(&self.path).map_err(&failed)?;
        cache.take_if(|_| !cache::stamp_will_show_writes(&file));
        let mut hasher = Sha256::new();
        while let length @ 1.. = file.read(buffer).map_err(&failed)? {
            hasher.update(&buffer[..length]);
        }
        if Stamp::from(&file.metadata().map_err(&failed)?) != self.stamp {
            return Err(Error::Changing(self.path.clone()));
        }
        Ok(Digest(hasher.finalize().into()))
    }
}
