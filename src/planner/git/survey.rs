//! Finds the repositories beneath the write grants, at a cost that does not grow with the tree.
//!
//! Before the run, a breadth-first look spends a fixed budget. Afterwards the directories that it
//! reached are looked at again, and whatever has changed is followed to any depth. What is
//! left gets a small share of the time that the run took.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::time::ClockId;

use super::guard::Writable;
use super::quarantine::Quarantine;

/// In units of one directory entry, which takes about a quarter of a microsecond to read.
const BUDGET: usize = 8000;
const COST_OF_LOOKING: usize = 16;
const COST_OF_LISTING: usize = 24;
/// A repository's mounts cost more than this, so each of the first few hundred pays for itself.
const REFUND_FOR_REPOSITORY: usize = 400;
const MAX_REPOSITORIES: usize = 500;
/// For how many waiting directories a listing leaves budget.
const MAX_RESERVED: usize = 100;
/// A directory's size is about its entries times this, on the usual file systems.
const BYTES_PER_ENTRY: u64 = 32;

/// After the run, the rest of the tree gets one part in this many of the time that the run took.
const RUN_TIME_DIVISOR: u32 = 50;
const MIN_SPARE_TIME: Duration = Duration::from_millis(1);
const ENTRIES_PER_MICROSECOND: usize = 4;

/// A device and an inode.
pub(super) type FileId = (u64, u64);

pub(super) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// The start of the run, by the clock that stamps files.
#[derive(Clone, Copy)]
pub(super) struct Start(i64, i64);

impl Start {
    fn now() -> Self {
        let now = ClockId::CLOCK_REALTIME_COARSE.now();
        now.map_or(Self(0, 0), |now| Self(now.tv_sec(), now.tv_nsec()))
    }

    /// No command can set a ctime back, and a rename changes it.
    pub fn precedes_change(self, metadata: &Metadata) -> bool {
        self.precedes(metadata.ctime(), metadata.ctime_nsec())
    }

    pub fn precedes_birth(self, metadata: &Metadata) -> bool {
        let birth = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        birth.is_some_and(|time| self.precedes(time.as_secs() as i64, time.subsec_nanos().into()))
    }

    fn precedes(self, seconds: i64, nanoseconds: i64) -> bool {
        // Some file systems round down, to as much as two seconds.
        (seconds, nanoseconds) >= (self.0, self.1) || nanoseconds == 0 && seconds + 1 >= self.0
    }
}

/// A place where git would find a repository.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    /// A directory that has `.git`, or may get one.
    WorkTree(PathBuf),
    /// A directory that is laid out as git's own.
    GitDirectory(PathBuf),
}

impl Site {
    pub fn path(&self) -> &Path {
        let (Self::WorkTree(path) | Self::GitDirectory(path)) = self;
        path
    }
}

struct Watched {
    path: PathBuf,
    id: FileId,
    changed: (i64, i64),
}

pub(super) struct Survey {
    pub start: Start,
    started: Instant,
    watched: Vec<Watched>,
    /// The directories that had no `.git`.
    without_dot_git: BTreeSet<FileId>,
    /// The directories that were not laid out as git's own.
    plain: BTreeSet<FileId>,
    /// The directories that the budget did not let us list.
    unexplored: Vec<PathBuf>,
}

impl Default for Survey {
    fn default() -> Self {
        Self {
            start: Start::now(),
            started: Instant::now(),
            watched: Vec::new(),
            without_dot_git: BTreeSet::new(),
            plain: BTreeSet::new(),
            unexplored: Vec::new(),
        }
    }
}

impl Survey {
    /// `tops` are free of links.
    pub fn before(tops: Vec<PathBuf>, writable: &Writable) -> (Self, Vec<Site>) {
        let mut survey = Self::default();
        // Every top is looked at, however many there are.
        let mut budget = BUDGET + tops.len() * (COST_OF_LOOKING + COST_OF_LISTING);
        let (mut sites, mut seen) = (Vec::new(), BTreeSet::new());
        // With each path is whether its file system counts subdirectories in `st_nlink`.
        let mut queue: VecDeque<_> = tops.into_iter().map(|path| (path, false)).collect();
        while let Some((path, counts_links)) = queue.pop_front() {
            if budget < COST_OF_LOOKING || sites.len() >= MAX_REPOSITORIES {
                survey.unexplored.push(path);
                continue;
            }
            budget -= COST_OF_LOOKING;
            let Some(metadata) = directory(&path).filter(|found| seen.insert(file_id(found)))
            else {
                continue;
            };
            let (id, changed) = (file_id(&metadata), (metadata.ctime(), metadata.ctime_nsec()));
            survey.watched.push(Watched { path: path.clone(), id, changed });
            if path.join(".git").symlink_metadata().is_ok() {
                sites.push(Site::WorkTree(path.clone()));
                budget += REFUND_FOR_REPOSITORY;
            } else {
                survey.without_dot_git.insert(id);
            }
            if counts_links && metadata.nlink() == 2 {
                survey.plain.insert(id);
                continue;
            }

            // The directories that are waiting come first, as they are no deeper.
            let spare = budget.saturating_sub(queue.len().min(MAX_RESERVED) * COST_OF_LOOKING);
            let estimate = (metadata.size().saturating_sub(4096) / BYTES_PER_ENTRY) as usize;
            let is_affordable = COST_OF_LISTING + estimate <= spare;
            let Some(Ok(listing)) = is_affordable.then(|| Listing::of(&path, spare)) else {
                survey.unexplored.push(path);
                continue;
            };
            budget = budget.saturating_sub(COST_OF_LISTING + listing.entries);
            if listing.is_git_directory {
                sites.push(Site::GitDirectory(path.clone()));
                budget += REFUND_FOR_REPOSITORY;
                survey.unexplored.push(path);
                continue;
            }
            if listing.is_whole {
                survey.plain.insert(id);
            } else {
                survey.unexplored.push(path);
            }
            let below = listing.directories.into_iter();
            let below = below.filter(|child| !child.ends_with(".git") && writable.contains(child));
            queue.extend(below.map(|child| (child, metadata.nlink() > 2)));
        }
        (survey, sites)
    }

    /// The directories beneath which repositories may have been missed.
    pub fn unexplored(&self) -> &[PathBuf] {
        &self.unexplored
    }

    /// Whether the directory at `path` is known not to have been a repository's before the run.
    pub fn is_new(&self, path: &Path, metadata: &Metadata) -> bool {
        let parent = path.parent().filter(|_| path.ends_with(".git")).and_then(directory);
        self.start.precedes_birth(metadata)
            || self.plain.contains(&file_id(metadata))
            || parent.is_some_and(|parent| self.without_dot_git.contains(&file_id(&parent)))
    }

    /// The sites in the directories that have changed.
    pub fn after(&self, writable: &Writable, quarantine: &mut Quarantine) -> Vec<Site> {
        let spare_time = self.started.elapsed() / RUN_TIME_DIVISOR;
        let is_as_it_was = |watched: &&Watched| {
            directory(&watched.path).is_some_and(|now| {
                (file_id(&now), (now.ctime(), now.ctime_nsec())) == (watched.id, watched.changed)
                    && !self.start.precedes_change(&now)
            })
        };
        let (unchanged, changed): (Vec<_>, Vec<_>) = self.watched.iter().partition(is_as_it_was);
        // One that has moved with its parent is unchanged itself, and may lead to one that is not.
        let displaced: BTreeSet<_> = changed.iter().map(|watched| watched.id).collect();
        let mut walk = Walk {
            start: self.start,
            writable,
            quarantine,
            seen: BTreeSet::new(),
            sites: Vec::new(),
            cost: 0,
        };
        let mut unexplored = VecDeque::from(self.unexplored.clone());
        let unchanged: BTreeSet<_> = unchanged.iter().map(|watched| watched.id).collect();

        let mut stack: Vec<_> = changed.iter().rev().map(|watched| watched.path.clone()).collect();
        while let Some(path) = stack.pop() {
            for child in walk.visit(&path, usize::MAX) {
                let Some(metadata) = directory(&child) else { continue };
                let id = file_id(&metadata);
                if self.start.precedes_change(&metadata) || displaced.contains(&id) {
                    stack.push(child);
                } else if !unchanged.contains(&id) && !is_in_dot_git(&child) {
                    unexplored.push_back(child);
                }
            }
        }

        // Work is counted, and not time, so that a busy machine checks no less.
        let budget = spare_time.as_micros() as usize * ENTRIES_PER_MICROSECOND;
        walk.cost = 0;
        while spare_time >= MIN_SPARE_TIME
            && walk.cost < budget
            && let Some(path) = unexplored.pop_front()
        {
            let below = walk.visit(&path, budget - walk.cost);
            unexplored.extend(below.into_iter().filter(|child| !child.ends_with(".git")));
        }
        walk.sites
    }
}

struct Walk<'a, 'b> {
    start: Start,
    writable: &'a Writable,
    quarantine: &'a mut Quarantine<'b>,
    seen: BTreeSet<PathBuf>,
    sites: Vec<Site>,
    /// In the units of `BUDGET`.
    cost: usize,
}

impl Walk<'_, '_> {
    /// Notes the sites at `path`, and returns its subdirectories.
    fn visit(&mut self, path: &Path, max_entries: usize) -> Vec<PathBuf> {
        if !self.writable.contains(path) || !self.seen.insert(path.into()) {
            return Vec::new();
        }
        let listing = match self.quarantine.unlock(path).then(|| Listing::of(path, max_entries)) {
            Some(Ok(listing)) => listing,
            _ => return Vec::new(),
        };
        self.cost += COST_OF_LOOKING + COST_OF_LISTING + listing.entries;
        self.sites.extend(listing.has_dot_git.then(|| Site::WorkTree(path.into())));
        self.sites.extend(listing.is_git_directory.then(|| Site::GitDirectory(path.into())));
        // Room is left for the names of the files that are checked in a repository.
        let is_reachable =
            |child: &PathBuf| child.as_os_str().len() + 300 < libc::PATH_MAX as usize;
        let (reachable, too_deep): (Vec<_>, Vec<_>) =
            listing.directories.into_iter().partition(is_reachable);
        let has_changed =
            |child: &PathBuf| directory(child).is_some_and(|now| self.start.precedes_change(&now));
        if too_deep.iter().any(has_changed) {
            self.quarantine.report(format!(
                "the paths beneath {} are too long to check for repositories; run no git there",
                path.display()
            ));
        }
        reachable
    }
}

struct Listing {
    directories: Vec<PathBuf>,
    entries: usize,
    is_whole: bool,
    has_dot_git: bool,
    is_git_directory: bool,
}

impl Listing {
    fn of(path: &Path, max_entries: usize) -> std::io::Result<Self> {
        // Some file systems ignore case.
        const MARKS: [&str; 5] = [".git", "HEAD", "objects", "refs", "commondir"];
        let (mut directories, mut entries, mut marks) = (Vec::new(), 0, [false; 5]);
        for entry in fs::read_dir(path)?.take(max_entries) {
            let entry = entry?;
            let name = entry.file_name();
            entries += 1;
            if let Some(at) = MARKS.iter().position(|mark| name.eq_ignore_ascii_case(mark)) {
                marks[at] = true;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(path.join(name));
            }
        }
        let [has_dot_git, head, objects, refs, commondir] = marks;
        let is_git_directory = head && (objects && refs || commondir);
        Ok(Self {
            directories,
            entries,
            is_whole: entries < max_entries,
            has_dot_git,
            is_git_directory,
        })
    }
}

fn directory(path: &Path) -> Option<Metadata> {
    path.symlink_metadata().ok().filter(Metadata::is_dir)
}

fn is_in_dot_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}
