//! Finds the shared libraries that the loader will. Only ELF files are ever listed, so a forged
//! name or RUNPATH cannot get anything else granted.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::Elf;
use crate::host::{self, Caller, Resolved};

const MAX_LIBRARIES: usize = 2000;
const MAX_DIRECTORIES: usize = 256;
const SYSTEM_PREFIXES: [&str; 2] = ["/usr", "/usr/local"];
const SYSTEM_DIRECTORIES: [&str; 5] =
    ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec"];
const LAST_RESORT: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub(super) struct Libraries<'a> {
    caller: &'a Caller,
    /// What the system provides is not listed.
    skip_system: bool,
    loader_cache: OnceCell<Vec<u8>>,
    names: BTreeSet<OsString>,
    found: Vec<Resolved>,
    directories: Vec<Resolved>,
}

impl<'a> Libraries<'a> {
    pub fn new(caller: &'a Caller, skip_system: bool) -> Self {
        let (loader_cache, names, found, directories) = Default::default();
        Self { caller, skip_system, loader_cache, names, found, directories }
    }

    /// Whether all that is installed under `prefix` is granted already.
    pub fn is_granted(&self, prefix: &Path) -> bool {
        self.skip_system && SYSTEM_PREFIXES.iter().any(|system| prefix == Path::new(system))
    }

    pub fn finish(self) -> (Vec<Resolved>, Vec<Resolved>) {
        (self.found, self.directories)
    }

    /// Adds a library that is loaded by its path, with those that it needs.
    pub fn add(&mut self, path: &Path) {
        if let Some((file, elf)) = self.open(path) {
            self.add_for(&file.path, elf);
            self.found.push(file);
        }
    }

    /// Adds what the ELF file at `path` needs, and what those need.
    pub fn add_for(&mut self, path: &Path, elf: Elf) {
        let mut pending = vec![(path.to_owned(), elf, Vec::new())];
        while let Some((path, elf, inherited)) = pending.pop() {
            let is_system = SYSTEM_DIRECTORIES.iter().any(|system| path.starts_with(system));
            if self.skip_system && elf.search.is_empty() && is_system {
                continue;
            }
            let own = elf.search.iter().flat_map(split_paths).take(MAX_DIRECTORIES);
            let mut search: Vec<_> = own.map(|directory| with_origin(directory, &path)).collect();
            self.directories
                .extend(search.iter().filter_map(|directory| self.caller.resolve(directory).ok()));
            search.extend(inherited);
            search.truncate(MAX_DIRECTORIES);

            for name in elf.needed {
                if self.names.len() == MAX_LIBRARIES || !self.names.insert(name.clone()) {
                    continue;
                }
                if let Some((file, elf)) = self.find(&name, &search) {
                    pending.push((file.path.clone(), elf, search.clone()));
                    self.found.push(file);
                }
            }
        }
    }

    fn find(&self, name: &OsStr, search: &[PathBuf]) -> Option<(Resolved, Elf)> {
        let nearby = search.iter().find_map(|directory| self.open(&directory.join(name)));
        nearby.or_else(|| {
            let cache = self.loader_cache.get_or_init(|| {
                host::read_settings(Path::new("/etc/ld.so.cache")).unwrap_or_default()
            });
            let last_resort = LAST_RESORT.map(|directory| Path::new(directory).join(name));
            let mut candidates = cached_paths(cache, name).into_iter().chain(last_resort);
            candidates.find_map(|path| self.open(&path))
        })
    }

    fn open(&self, path: &Path) -> Option<(Resolved, Elf)> {
        let file = self.caller.existing(path).filter(Resolved::is_file)?;
        let elf = Elf::read(host::open_regular(&file.path).ok()?)?;
        Some((file, elf))
    }
}

fn with_origin(directory: PathBuf, file: &Path) -> PathBuf {
    let rest = directory.strip_prefix("$ORIGIN").or(directory.strip_prefix("${ORIGIN}")).ok();
    rest.zip(file.parent()).map(|(rest, origin)| origin.join(rest)).unwrap_or(directory)
}

/// Every format of the loader's cache keeps whole paths as C strings.
fn cached_paths(cache: &[u8], name: &OsStr) -> Vec<PathBuf> {
    let ending = [b"/", name.as_bytes(), b"\0"].concat();
    let path_at = |at: usize| {
        let start = memchr::memrchr(0, &cache[..at]).map_or(0, |end| end + 1);
        PathBuf::from(OsStr::from_bytes(&cache[start..at + ending.len() - 1]))
    };
    memchr::memmem::find_iter(cache, &ending)
        .map(path_at)
        .filter(|path| path.is_absolute())
        .collect()
}
