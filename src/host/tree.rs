//! Visits a tree on every core, through no link.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use nix::dir::{Dir, Type};
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{FileStat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use launcher::sys;

/// An error, and where it was.
pub type Failure = (PathBuf, std::io::Error);

const MAX_THREADS: usize = 16;

/// Changes whenever a file does.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Mark {
    pub inode: u64,
    pub mode: u32,
    pub size: u64,
    pub changed: (i64, i64),
}

impl From<FileStat> for Mark {
    fn from(about: FileStat) -> Self {
        let changed = (about.st_ctime, about.st_ctime_nsec);
        Self { inode: about.st_ino, mode: about.st_mode, size: about.st_size as u64, changed }
    }
}

impl Mark {
    pub fn of(directory: &OwnedFd, name: &OsStr) -> nix::Result<Self> {
        fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(Self::from)
    }

    pub fn is(self, kind: u32) -> bool {
        self.mode & libc::S_IFMT == kind
    }
}

pub fn open(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
    openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// The directory, and each name in it with its `S_IFMT` bits: 0 for what is no directory, file or link.
pub fn list(path: &Path) -> nix::Result<(OwnedFd, Vec<(OsString, u32)>)> {
    let directory = open(path, OFlag::O_DIRECTORY)?;
    let mut entries = Vec::new();
    for entry in Dir::from_fd(nix::unistd::dup(&directory)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            Some(Type::Directory) => libc::S_IFDIR,
            Some(Type::File) => libc::S_IFREG,
            Some(Type::Symlink) => libc::S_IFLNK,
            Some(_) => 0,
            None => Mark::of(&directory, name)?.mode & libc::S_IFMT,
        };
        entries.push((name.into(), kind));
    }
    Ok((directory, entries))
}

#[derive(Default)]
struct Queue {
    waiting: Vec<PathBuf>,
    busy: usize,
    failure: Option<Failure>,
}

/// `visit` gets a directory's path from `root`, adds what it finds, and returns those to visit next.
pub fn each_directory<T: Send>(
    root: &Path,
    visit: impl Fn(&Path, &mut Vec<T>) -> Result<Vec<PathBuf>, Failure> + Sync,
) -> Result<Vec<T>, Failure> {
    visit_on_threads(1, root, visit)
}

fn visit_on_threads<T: Send>(
    per_core: usize,
    root: &Path,
    visit: impl Fn(&Path, &mut Vec<T>) -> Result<Vec<PathBuf>, Failure> + Sync,
) -> Result<Vec<T>, Failure> {
    let queue = Mutex::new(Queue { waiting: vec![PathBuf::new()], ..Queue::default() });
    let (change, lock) = (Condvar::new(), || queue.lock().expect("a panic aborts"));
    let work = |until: Option<Instant>| {
        let mut found = Vec::new();
        loop {
            if until.is_some_and(|until| Instant::now() > until) {
                return found;
            }
            let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && queue.busy > 0;
            let mut state = change.wait_while(lock(), is_idle).expect("a panic aborts");
            let Some(directory) = state.waiting.pop().filter(|_| state.failure.is_none()) else {
                return found;
            };
            state.busy += 1;
            drop(state);
            let visited = visit(&directory, &mut found);
            let mut state = lock();
            state.busy -= 1;
            match visited {
                Ok(more) => state.waiting.extend(more),
                Err((path, error)) => state.failure = Some((root.join(path), error)),
            }
            change.notify_all();
        }
    };
    // A small tree is done before a thread could start.
    let mut found = work(Some(Instant::now() + Duration::from_micros(300)));
    if !lock().waiting.is_empty() {
        found.extend(on_every_core(per_core, || work(None)));
    }
    lock().failure.take().map_or(Ok(found), Err)
}

/// The results of `map` for each item and its index, in order, or one of its errors.
pub fn map_in_parallel<I: Sync, T: Send, E: Send>(
    items: &[I],
    map: impl Fn(usize, &I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    const BATCH: usize = 64;
    let batches = Mutex::new(items.chunks(BATCH).enumerate());
    let next = || batches.lock().expect("a panic aborts").next();
    let work = || {
        let mut done = Vec::new();
        while let Some((number, batch)) = next() {
            let results = batch.iter().zip(number * BATCH..).map(|(item, index)| map(index, item));
            let results: Result<Vec<_>, _> = results.collect();
            if results.is_err() {
                while next().is_some() {}
            }
            done.push((number, results));
        }
        done
    };
    let mut done = if items.len() <= BATCH { work() } else { on_every_core(1, work) };
    done.sort_unstable_by_key(|(number, _)| *number);
    let mut all = Vec::with_capacity(items.len());
    for (_, results) in done {
        all.extend(results?);
    }
    Ok(all)
}

fn on_every_core<T: Send>(per_core: usize, work: impl Fn() -> Vec<T> + Sync) -> Vec<T> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let count = (cores * per_core).min(MAX_THREADS);
    std::thread::scope(|scope| {
        // At a limit on processes, the threads that did start do all the work.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
        let others: Vec<_> = sys::without_signals(|| (1..count).map_while(start).collect());
        let mut found = work();
        others.into_iter().for_each(|other| found.extend(other.join().expect("a panic aborts")));
        found
    })
}

/// Lists a directory, whatever mode the command left it with.
pub fn list_own(path: &Path) -> nix::Result<(OwnedFd, Vec<(OsString, u32)>)> {
    reclaim(path);
    list(path)
}

/// For a path that a walk has found to be no link, with the command dead.
pub fn reclaim(path: &Path) {
    if let Ok(about) = path.symlink_metadata() {
        let (mode, needed) =
            (about.permissions().mode(), if about.is_dir() { 0o700 } else { 0o400 });
        if mode & needed != needed {
            let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode | needed));
        }
    }
}

pub fn remove(root: &Path) {
    // Freeing a block can wait for the disk, so there are more threads than cores.
    let _ = visit_on_threads::<()>(3, root, |directory, _| {
        let path = root.join(directory);
        let Ok((handle, entries)) = list_own(&path) else { return Ok(Vec::new()) };
        let (below, files): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, kind)| *kind == libc::S_IFDIR);
        for (name, _) in files {
            let _ = unlinkat(&handle, &*name, UnlinkatFlags::NoRemoveDir);
        }
        if below.is_empty() {
            let _ = std::fs::remove_dir(path);
        }
        Ok(below.into_iter().map(|(name, _)| directory.join(name)).collect())
    });
    let _ = std::fs::remove_dir_all(root);
}
