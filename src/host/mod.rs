//! What this host and its caller look like: the user, their directories, and where paths lead.

mod account;
mod destination;
mod seen;
pub mod sensitive;
pub mod tree;
mod walk;

pub use account::Account;
pub use destination::Destination;
pub use launcher::describe;
pub use seen::Seen;
pub use walk::{Link, Resolved};

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::walk::Walker;
use launcher::plan::Stamp;

pub struct Caller {
    pub account: Account,
    /// As `$HOME` spells it.
    pub home: PathBuf,
    /// `None` when it has been deleted.
    pub cwd: Option<PathBuf>,
    /// Those that the config names.
    pub cache: Option<PathBuf>,
    pub cgroup: Option<PathBuf>,
    /// `$HOME` and the account's home, with links resolved.
    homes: Vec<PathBuf>,
    walker: Walker,
    listed: RefCell<Vec<(PathBuf, Stamp)>>,
    since: (i64, i64),
}

impl Caller {
    pub fn current() -> Self {
        let account = Account::current();
        let usable = |path: &PathBuf| path.is_absolute() && path.parent().is_some();
        let mut named: Vec<_> =
            directory_in("HOME").into_iter().chain(account.home.clone()).filter(usable).collect();
        named.dedup();
        let home = named.first().cloned().unwrap_or_else(|| "/home/sandbox".into());
        let walker = Walker::default();
        let resolve = |home: PathBuf| walker.resolve(&home).map_or(home, |found| found.path);
        let homes = named.into_iter().map(resolve).collect();
        Self {
            account,
            home,
            cwd: env::current_dir().ok(),
            cache: None,
            cgroup: None,
            homes,
            walker,
            listed: RefCell::default(),
            since: seen::now(),
        }
    }

    /// Notes files that were looked at in another way than by `resolve`.
    pub fn note(&self, files: impl Iterator<Item = (PathBuf, Stamp)>) {
        self.listed.borrow_mut().extend(files);
    }

    pub fn seen(&self) -> Seen {
        Seen { names: self.walker.names(), listed: self.listed.take(), since: self.since }
    }

    /// Follows `path`, from the current directory if it is relative.
    pub fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        self.walker.resolve(&self.absolute(path)?)
    }

    pub fn existing(&self, path: &Path) -> Option<Resolved> {
        self.resolve(path).ok().filter(|found| found.about.is_some())
    }

    /// For reviewing a policy that is meant for another host. True if `path` was absent.
    pub fn assume(&self, path: &Path) -> bool {
        self.absolute(path).is_ok_and(|path| self.walker.assume(&path))
    }

    pub fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        match &self.cwd {
            _ if path.is_absolute() => Ok(path.into()),
            Some(cwd) => Ok(cwd.join(path).components().collect()),
            None => Err(io::Error::other("the current directory no longer exists")),
        }
    }

    /// `home`, free of links.
    pub fn real_home(&self) -> &Path {
        self.homes.first().unwrap_or(&self.home)
    }

    pub fn is_home_or_above(&self, resolved: &Path) -> bool {
        resolved.parent().is_none() || self.homes.iter().any(|home| home.starts_with(resolved))
    }

    /// The directory that `variable` names, or else its usual place under home.
    pub fn directory(&self, variable: &str, under_home: &str) -> PathBuf {
        directory_in(variable).unwrap_or_else(|| self.home.join(under_home))
    }

    pub fn cache_directory(&self) -> PathBuf {
        self.cache
            .clone()
            .unwrap_or_else(|| self.directory("XDG_CACHE_HOME", ".cache").join("safe-cli"))
    }

    /// Where this run, or one with another environment, keeps safe-cli's config, pins and cache.
    pub fn own_directories(&self) -> Vec<PathBuf> {
        let usual = self.homes.iter().flat_map(|home| [home.join(".config"), home.join(".cache")]);
        let chosen = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME"].into_iter().filter_map(directory_in);
        chosen.chain(usual).map(|base| base.join("safe-cli")).chain(self.cache.clone()).collect()
    }

    pub fn search_path(&self) -> OsString {
        env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
    }

    pub fn search_directories<'a>(&'a self, list: &'a OsStr) -> impl Iterator<Item = PathBuf> + 'a {
        env::split_paths(list).filter_map(|directory| self.absolute(&directory).ok())
    }

    /// Whether the kernel takes us for the machine's root, whatever a user namespace calls us.
    pub fn is_real_root(&self) -> bool {
        fs::metadata("/proc").map_or(true, |proc| proc.uid() == self.account.uid)
    }
}

/// Of our own environment, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

fn directory_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Opens a regular file. Anything else in its place, such as a planted FIFO, is an error.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Reads a small settings file, which may be the work of an earlier sandbox.
pub fn read_settings(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(open_regular(path)?, 16 << 20)
}

pub fn read_at_most(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// Gives a file new contents whole or not at all, keeping its owner and mode and any link to it.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    if let Ok(old) = path.metadata() {
        fchown(&draft, Some(old.uid()), None)?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(contents).and_then(|()| draft.as_file().sync_all())?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

/// False if the reader of `stream` has stalled.
pub fn takes_writes(stream: impl AsFd) -> bool {
    poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)], PollTimeout::from(100u8)) == Ok(1)
}

/// False if `stream` is a pipe, socket or terminal whose far end is gone.
pub fn has_reader(stream: impl AsFd) -> bool {
    poll(&mut [PollFd::new(stream.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
}
