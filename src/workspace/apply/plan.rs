//! Compares changes with the repository as it is, and works out the steps that make them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::FileStat;

use super::journal::ReadOnly;
use super::place::Place;
use super::sqlite;
use super::trees::{Failure, Trees};
use crate::host::tree;
use crate::text::quoted;
use crate::workspace::blob;
use crate::workspace::record::{Change, Class, Entry, Step, Time};

pub struct Planner<'a> {
    pub trees: &'a Trees,
    /// The directories whose modes are not their own at the moment.
    pub read_only: &'a [ReadOnly],
    /// When the repository had the old versions.
    pub since: Time,
    /// The paths of the changes that stay pending.
    pub left_out: HashSet<&'a Path>,
}

#[derive(Default)]
pub struct Plan {
    /// A step that is forced is a conflict. No displaced file has a number yet.
    pub steps: BTreeMap<PathBuf, Step>,
    /// Directories that cannot go while a change beneath them is left out. They have no step.
    pub waiting: Vec<PathBuf>,
}

impl Planner<'_> {
    pub fn plan(&self, changes: &[Change]) -> Result<Plan, Failure> {
        let modes: HashMap<_, _> =
            self.read_only.iter().map(|directory| (&*directory.path, directory.mode)).collect();
        let steps = tree::map_in_parallel(changes, |_, change| {
            self.step(change.clone(), modes.get(&*change.path).copied())
        })?;
        let steps = steps.into_iter().map(|step| (step.change.path.clone(), step)).collect();
        let mut plan = Plan { steps, ..Plan::default() };
        self.check_case(&plan)?;
        sqlite::check(self, &mut plan)?;
        self.add_parents(&mut plan)?;
        self.check_removed_directories(&mut plan)?;
        Ok(plan)
    }

    fn step(&self, change: Change, own_mode: Option<u32>) -> Result<Step, Failure> {
        let path = change.path.clone();
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Failure::Io(path, Errno::EINVAL.into()));
        }
        let compare = |place: Place| {
            let Some(mut stat) = place.stat()? else { return Ok(None) };
            stat.st_mode = own_mode.unwrap_or(stat.st_mode);
            let is_old = self.has_old(place, &stat, &change)?;
            let is_new = match change.new {
                Some(new) if !is_old => self.trees.has(place, &stat, &new, (0, 0))?,
                _ => false,
            };
            Ok(Some((stat, is_old, is_new)))
        };
        let found = self.trees.repository.at(&path, compare).map_err(Failure::at(&path))?;
        let Some((stat, is_old, is_new)) = found.flatten() else {
            let is_forced = change.old.is_some() && change.new.is_some();
            return Ok(Step {
                installed: change.new,
                displaced: None,
                owner: None,
                is_forced,
                change,
            });
        };
        if ![libc::S_IFREG, libc::S_IFDIR, libc::S_IFLNK].contains(&(stat.st_mode & libc::S_IFMT)) {
            let problem = io::Error::other("a FIFO, socket or device is in the way");
            return Err(Failure::Io(path, problem));
        }
        let displaced = Entry::from(&stat);
        let mut installed = if is_new { Some(displaced) } else { change.new };
        if let Some(new) = installed.as_mut().filter(|new| new.is_dir() && displaced.is_dir())
            && change.old.is_none_or(|old| (old.mode ^ new.mode) & libc::S_ISGID == 0)
        {
            new.mode |= displaced.mode & libc::S_ISGID;
        }
        let owner = displaced.is_dir().then_some((stat.st_uid, stat.st_gid));
        Ok(Step {
            change,
            displaced: Some(displaced),
            installed,
            owner,
            is_forced: !is_old && !is_new,
        })
    }

    /// Where the old contents are not stored, git's id for them can stand in.
    fn has_old(&self, place: Place, stat: &FileStat, change: &Change) -> io::Result<bool> {
        let Some(old) = change.old else { return Ok(false) };
        let found = Entry::from(stat);
        let is_touched = found != old || (stat.st_ctime, stat.st_ctime_nsec) > self.since;
        match change.old_blob.as_ref().filter(|_| old.file.is_none() && !old.is_dir() && is_touched)
        {
            Some(_) if (found.mode, found.size) != (old.mode, old.size) => Ok(false),
            Some(id) => {
                let is_sha256 = id.len() == 64;
                Ok(*id
                    == match old.is_link() {
                        true => blob::id(place.read_link()?.as_bytes(), old.size, is_sha256)?,
                        false => blob::id(place.open()?, old.size, is_sha256)?,
                    })
            }
            None => self.trees.has(place, stat, &old, self.since),
        }
    }

    /// Where names ignore case, the new name of a file that was renamed from `a` to `A` seems to
    /// exist already, and deleting the old name would leave neither.
    fn check_case(&self, plan: &Plan) -> Result<(), Failure> {
        let fold = |path: &Path| path.to_string_lossy().to_lowercase();
        let inode = |path| Some(self.trees.repository.stat(path).ok()??.st_ino);
        let found = || plan.steps.iter().filter(|(_, step)| step.displaced.is_some());
        let unexpected = found().filter(|(_, step)| step.change.old.is_none());
        let unexpected: HashMap<_, _> = unexpected.map(|(path, _)| (fold(path), path)).collect();
        for (path, _) in
            found().filter(|(_, step)| !unexpected.is_empty() && step.change.old.is_some())
        {
            if let Some(other) = unexpected.get(&fold(path)).filter(|it| inode(it) == inode(path)) {
                let problem = format!("it is the same file as {} here", quoted(other));
                return Err(Failure::Io(path.clone(), io::Error::other(problem)));
            }
        }
        Ok(())
    }

    /// Adds a step for each directory that a new file needs and the repository lacks.
    fn add_parents(&self, plan: &mut Plan) -> Result<(), Failure> {
        let mut seen = HashSet::new();
        let mut added = Vec::new();
        for (path, step) in plan.steps.iter().filter(|(_, step)| step.installed.is_some()) {
            for parent in path.ancestors().skip(1).take_while(|parent| seen.insert(*parent)) {
                if let Some(planned) = plan.steps.get(parent) {
                    if planned.installed.is_some_and(|entry| entry.is_dir()) {
                        continue;
                    }
                    return Err(Failure::Io(path.clone(), Errno::ENOTDIR.into()));
                }
                if self.directory_mode(parent)?.is_none() {
                    let new = Some(self.new_directory(parent)?);
                    let class = step.change.class;
                    let change =
                        Change { path: parent.into(), class, old: None, new, old_blob: None };
                    let mut step = self.step(change, None)?;
                    // What a build added is of no use without the rest, which the host has removed.
                    step.is_forced |= class == Class::Ignored && !self.left_out.contains(parent);
                    added.push((parent.to_owned(), step));
                }
            }
        }
        plan.steps.extend(added);
        Ok(())
    }

    /// It is as open as the nearest directory above it.
    fn new_directory(&self, path: &Path) -> Result<Entry, Failure> {
        let nearest = path.ancestors().find_map(|above| self.directory_mode(above).transpose());
        let mode = libc::S_IFDIR | libc::S_IRWXU | nearest.transpose()?.unwrap_or(0) & 0o775;
        Ok(Entry { mode, size: 0, modified: (0, 0), file: None })
    }

    fn directory_mode(&self, path: &Path) -> Result<Option<u32>, Failure> {
        let stat = self.trees.repository.stat(path).map_err(Failure::at(path))?;
        Ok(stat.filter(|stat| Entry::from(stat).is_dir()).map(|stat| stat.st_mode))
    }

    /// A directory that would not be empty stays. If a file is to take its place, that is a conflict.
    fn check_removed_directories(&self, plan: &mut Plan) -> Result<(), Failure> {
        let is_dir = |entry: Option<Entry>| entry.is_some_and(|entry| entry.is_dir());
        let steps = plan.steps.iter().rev();
        let removed = steps.filter(|(_, step)| is_dir(step.displaced) && !is_dir(step.installed));
        let removed: Vec<_> = removed.map(|(path, _)| path.clone()).collect();
        for path in removed {
            let mut staying = self.children(&path)?;
            staying
                .retain(|child| plan.steps.get(child).is_none_or(|step| step.installed.is_some()));
            let waits =
                |child: &PathBuf| self.left_out.contains(&**child) || plan.waiting.contains(child);
            if staying.iter().any(waits) {
                plan.steps.remove(&path);
                plan.waiting.push(path);
            } else if let Some(step) = plan.steps.get_mut(&path).filter(|_| !staying.is_empty()) {
                step.is_forced = step.installed.is_some();
                if step.is_forced {
                    let class = step.change.class;
                    self.add_removals(plan, staying, class)?;
                } else {
                    step.installed = step.displaced;
                }
            }
        }
        Ok(())
    }

    /// Adds forced steps that remove `paths` with all that they hold.
    pub fn add_removals(
        &self,
        plan: &mut Plan,
        mut paths: Vec<PathBuf>,
        class: Class,
    ) -> Result<(), Failure> {
        while let Some(path) = paths.pop() {
            let change = match plan.steps.remove(&path) {
                Some(step) => step.change,
                None => Change { path: path.clone(), class, old: None, new: None, old_blob: None },
            };
            let own_mode = self.read_only.iter().find(|directory| directory.path == path);
            let step = self.step(change, own_mode.map(|directory| directory.mode))?;
            if step.displaced.is_some_and(|entry| entry.is_dir()) {
                paths.extend(self.children(&path)?);
            }
            plan.steps.insert(path, step);
        }
        Ok(())
    }

    fn children(&self, path: &Path) -> Result<Vec<PathBuf>, Failure> {
        let names =
            self.trees.repository.at(path, |place| place.list()).map_err(Failure::at(path))?;
        Ok(names.into_iter().flatten().map(|name| path.join(name)).collect())
    }
}
