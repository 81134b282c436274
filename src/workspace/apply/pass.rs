//! One pass over a journal's steps, forwards or backwards.
//!
//! Each step looks at the repository to see whether it is still to be made, so a pass can follow one
//! that was killed at any moment. A path that has neither of its step's versions is never touched.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::journal::Journal;
use super::place::{Directory, Place};
use super::trees::{Failure, Trees};
use crate::host::tree;
use crate::workspace::record::{Class, Entry, Step};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Forwards, straight after planning. It stops at a path that the host has changed.
    First,
    /// Forwards, after a kill.
    Resume,
    RollBack,
}

pub struct Pass<'a> {
    pub trees: &'a Trees,
    pub journal: &'a Journal,
    /// The workspace's id, which is part of the temporary names.
    pub id: &'a str,
    pub kind: Kind,
}

/// What a path has, for a step in this pass's direction.
#[derive(PartialEq)]
enum State {
    Start,
    /// Nothing, between a directory and a file.
    Vacant,
    Goal,
    Changed,
}

/// A step in this pass's direction, with its place in the repository.
struct Move<'a> {
    step: &'a Step,
    from: Option<Entry>,
    to: Option<Entry>,
    place: Place<'a>,
    temporary: Place<'a>,
}

impl Pass<'_> {
    /// Returns the paths that were left, since the host has changed them.
    pub fn run(&self) -> Result<BTreeSet<PathBuf>, Failure> {
        let [mut made, mut written, mut deleted, mut removed] = [const { Vec::new() }; 4];
        for (index, step) in self.journal.steps.iter().enumerate() {
            let (from, to) = self.versions(step);
            match (is_dir(from), is_dir(to)) {
                _ if step.is_noop() => {}
                (true, true) => {}
                (false, true) => made.push(index),
                (true, false) => removed.push(index),
                _ if to.is_some() => written.push(index),
                _ => deleted.push(index),
            }
        }
        let modes = self.directory_modes();
        if self.kind != Kind::First {
            for (path, modes) in &modes {
                // If this fails, it also did in the first pass, which then changed nothing there.
                let _ = self.change_mode(path, modes, |mode| mode | libc::S_IRWXU);
            }
            let remove = |index, _: &Step| self.at(index, |it| it.temporary.remove());
            tree::map_in_parallel(&self.journal.steps, remove)?;
        }
        let mut left = BTreeSet::new();
        for index in made {
            left.extend(self.make(index, Self::make_directory)?);
        }
        let written = tree::map_in_parallel(&written, |_, index| self.make(*index, Self::write))?;
        let deleted = tree::map_in_parallel(&deleted, |_, index| self.make(*index, Self::delete))?;
        left.extend(written.into_iter().chain(deleted).flatten());
        for index in removed.into_iter().rev() {
            left.extend(self.make(index, Self::remove_directory)?);
        }
        self.close_directories(&modes)?;
        Ok(left)
    }

    fn versions(&self, step: &Step) -> (Option<Entry>, Option<Entry>) {
        match self.kind {
            Kind::RollBack => (step.installed, step.displaced),
            _ => (step.displaced, step.installed),
        }
    }

    /// `act` returns false if the host has changed the path, and this returns that path.
    fn make(
        &self,
        index: usize,
        act: fn(&Self, &Move) -> io::Result<bool>,
    ) -> Result<Option<PathBuf>, Failure> {
        let step = &self.journal.steps[index];
        let is_made = self.at(index, |it| act(self, it))?;
        match is_made.unwrap_or(self.versions(step).1.is_none()) {
            true => Ok(None),
            false if self.kind == Kind::First => Err(Failure::Changed(step.change.path.clone())),
            false => Ok(Some(step.change.path.clone())),
        }
    }

    fn at<T>(
        &self,
        index: usize,
        act: impl FnOnce(&Move) -> io::Result<T>,
    ) -> Result<Option<T>, Failure> {
        let step = &self.journal.steps[index];
        let ((from, to), path) = (self.versions(step), &step.change.path);
        let temporary = format!(".safe-cli-{}-{index}", self.id);
        let act = |(parent, name): (Directory, _)| {
            act(&Move {
                step,
                from,
                to,
                place: parent.place(name),
                temporary: parent.place(&temporary),
            })
        };
        let parent = self.trees.repository.parent_of(path).map_err(Failure::at(path))?;
        parent.map(act).transpose().map_err(Failure::at(path))
    }

    fn state(&self, it: &Move) -> io::Result<State> {
        let stat = it.place.stat()?;
        let has = |entry: Option<Entry>| match (&stat, entry) {
            (Some(stat), Some(entry)) if entry.is_dir() => Ok(Entry::from(stat).is_dir()),
            (Some(stat), Some(entry)) => self.trees.has(it.place, stat, &entry, (0, 0)),
            (stat, entry) => Ok(stat.is_none() && entry.is_none()),
        };
        // The two versions can differ in nothing but their times.
        let has_displaced_time = match (&stat, it.step.displaced) {
            (Some(stat), Some(entry)) => {
                entry.is_dir() || Entry::from(stat).modified == entry.modified
            }
            _ => true,
        };
        let (displaced, installed) = match self.kind {
            Kind::RollBack => (State::Goal, State::Start),
            _ => (State::Start, State::Goal),
        };
        Ok(if has_displaced_time && has(it.step.displaced)? {
            displaced
        } else if has(it.step.installed)? {
            installed
        } else if stat.is_none() && is_dir(it.from) != is_dir(it.to) {
            State::Vacant
        } else {
            State::Changed
        })
    }

    fn make_directory(&self, it: &Move) -> io::Result<bool> {
        match self.state(it)? {
            State::Start if it.from.is_some() => it.place.remove()?,
            State::Start | State::Vacant => {}
            state => return Ok(state == State::Goal),
        }
        it.place.make_directory(it.to.map_or(0, |to| to.mode) | libc::S_IRWXU)?;
        it.step.owner.map(|owner| it.place.try_chown(owner));
        Ok(true)
    }

    fn write(&self, it: &Move) -> io::Result<bool> {
        let to = it.to.ok_or(Errno::EINVAL)?;
        if self.kind != Kind::First {
            match self.state(it)? {
                State::Start | State::Vacant => {}
                State::Changed => return Ok(false),
                State::Goal => {
                    if self.kind == Kind::Resume && it.step.change.class == Class::Source {
                        let _ = it.place.set_modified(to.modified);
                    }
                    return Ok(true);
                }
            }
        }
        self.write_temporary(it, &to)?;
        // The copy can have taken long, so the last look comes after it.
        match self.state(it)? {
            State::Start if it.from.is_some() => it.temporary.rename_over(it.place)?,
            State::Start | State::Vacant => it.temporary.rename_to_new(it.place)?,
            state => return it.temporary.remove().map(|()| state == State::Goal),
        }
        Ok(true)
    }

    fn write_temporary(&self, it: &Move, to: &Entry) -> io::Result<()> {
        let name = to.file.ok_or(Errno::ENODATA)?.to_string();
        let stored = self.trees.files.place(&name);
        // A rollback puts the very inode back, which needs no free space.
        if self.kind == Kind::RollBack && it.temporary.hard_link_from(stored).is_ok() {
            return Ok(());
        }
        let is_restoring = self.journal.is_undo || self.kind == Kind::RollBack;
        let model = if is_restoring { Some(stored) } else { it.from.map(|_| it.place) };
        if to.mode & libc::S_IRUSR == 0 {
            tree::reclaim(&self.trees.files_path.join(&name));
        }
        it.temporary.copy_from(stored, to, model)
    }

    fn delete(&self, it: &Move) -> io::Result<bool> {
        match self.state(it)? {
            State::Start => it.place.remove().map(|()| true),
            state => Ok(state == State::Goal),
        }
    }

    /// This also writes the file that takes the directory's place.
    fn remove_directory(&self, it: &Move) -> io::Result<bool> {
        match self.state(it)? {
            State::Start => match it.place.remove_directory() {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    return Ok(it.to.is_none());
                }
                removed => removed?,
            },
            State::Vacant => {}
            state => return Ok(state == State::Goal),
        }
        if it.to.is_some() { self.write(it) } else { Ok(true) }
    }

    /// The modes of each directory that is opened up or has a step.
    fn directory_modes(&self) -> BTreeMap<&Path, Modes> {
        let unchanged = |mode| Modes { from: Some(mode), to: Some(mode) };
        let read_only = self.journal.read_only.iter();
        let mut all: BTreeMap<_, _> = read_only.map(|it| (&*it.path, unchanged(it.mode))).collect();
        for step in self.journal.steps.iter().filter(|step| !step.is_noop()) {
            let mode = |entry: Option<Entry>| entry.filter(Entry::is_dir).map(|entry| entry.mode);
            let (from, to) = self.versions(step);
            if is_dir(from) || is_dir(to) {
                all.insert(&step.change.path, Modes { from: mode(from), to: mode(to) });
            }
        }
        all
    }

    /// The deepest come first, while they can still be reached.
    fn close_directories(&self, all: &BTreeMap<&Path, Modes>) -> Result<(), Failure> {
        for (path, modes) in all.iter().rev() {
            self.change_mode(path, modes, |mode| match (modes.from, modes.to) {
                (None, Some(to)) => to | mode & libc::S_ISGID,
                (from, to) => to.or(from).unwrap_or(mode),
            })?;
        }
        Ok(())
    }

    fn change_mode(
        &self,
        path: &Path,
        modes: &Modes,
        wanted: impl Fn(u32) -> u32,
    ) -> Result<(), Failure> {
        let change = |place: Place| match place.stat()?.map(|stat| Entry::from(&stat)) {
            Some(found) if found.is_dir() && modes.explain(found.mode) => {
                match wanted(found.mode) {
                    mode if mode == found.mode => Ok(()),
                    mode => place.set_directory_mode(mode),
                }
            }
            _ => Ok(()),
        };
        self.trees.repository.at(path, change).map(drop).map_err(Failure::at(path))
    }
}

/// A directory's modes before and after a pass. `None` where there is no directory.
struct Modes {
    from: Option<u32>,
    to: Option<u32>,
}

impl Modes {
    /// Whether a pass can have left this mode. Any other is the user's choice, and stays.
    fn explain(&self, found: u32) -> bool {
        let (Some(from), Some(to)) = (self.from, self.to) else { return true };
        [from, to].iter().any(|&mode| found == mode || found == mode | libc::S_IRWXU)
    }
}

fn is_dir(entry: Option<Entry>) -> bool {
    entry.is_some_and(|entry| entry.is_dir())
}
