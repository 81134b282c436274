//! Checks, after a run, everything that git on the host would run in a repository.

mod alternates;
mod scripts;
mod sequencer;

pub(super) use sequencer::TODO_LIST;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{self, MAX_INCLUDE_DEPTH, Setting};
use super::guard::Guards;
use super::quarantine::Quarantine;
use super::survey::{FileId, Site, file_id};
use super::{index, keys};
use crate::host;
use launcher::plan::Stamp;

const MAX_LINKS: usize = 40;

/// What was the user's own before the run. The command may keep it, and copy it.
#[derive(Default)]
pub(super) struct Baseline {
    pub home: PathBuf,
    /// The paths that the policy grants by name, for writing.
    pub named: BTreeSet<PathBuf>,
    pub git_directories: BTreeSet<FileId>,
    /// The config files and hooks that were found.
    pub files: BTreeMap<PathBuf, Stamp>,
    /// From the configs of repositories and templates.
    pub settings: BTreeSet<Setting>,
    /// The stores that each git directory was trusted to borrow from.
    pub alternates: BTreeMap<PathBuf, Vec<PathBuf>>,
    pub todo_lines: BTreeSet<Vec<u8>>,
    /// The user's settings that name hooks or scripts by a relative path, in every repository.
    pub relative_settings: Vec<Setting>,
}

impl Baseline {
    /// Whether the policy names this file, or the directory of hooks that it is in.
    pub fn is_granted(&self, path: &Path) -> bool {
        let hooks = path.parent().filter(|parent| parent.ends_with("hooks"));
        self.named.contains(path) || hooks.is_some_and(|hooks| self.named.contains(hooks))
    }

    fn is_unchanged(&self, path: &Path, metadata: &Metadata) -> bool {
        self.files.get(path) == Some(&metadata.into())
    }
}

pub(super) fn sites(guards: &Guards, sites: Vec<Site>, quarantine: &mut Quarantine) {
    let baseline = &guards.baseline;
    let mut vetter = Vetter { guards, baseline, quarantine, sites, seen: BTreeSet::new() };
    let mut done = BTreeSet::new();
    while let Some(site) = vetter.sites.pop() {
        if !done.insert(site.clone()) {
            continue;
        }
        match site {
            Site::WorkTree(root) => vetter.work_tree(&root),
            Site::GitDirectory(directory) => vetter.repository(&directory, None),
        }
    }
}

struct Vetter<'a, 'b> {
    guards: &'a Guards,
    baseline: &'a Baseline,
    quarantine: &'a mut Quarantine<'b>,
    sites: Vec<Site>,
    /// The git directories that have been checked.
    seen: BTreeSet<PathBuf>,
}

/// Whose a repository's files are taken to be.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    /// The user's, unless they changed during the run.
    Old,
    /// The command's, as it may have renamed older files into place.
    New,
}

impl Vetter<'_, '_> {
    fn work_tree(&mut self, root: &Path) {
        let pointer = root.join(".git");
        let Some(target) = self.follow(&pointer, &pointer) else { return };
        let directory = match target.is_dir() {
            true => Some(target),
            false => self.named_in(&target, b"gitdir: ", root, &pointer),
        };
        if let Some(directory) = directory {
            self.repository(&directory, Some(root));
        }
    }

    /// Follows the path that a one-line file holds, as git reads it.
    fn named_in(
        &mut self,
        file: &Path,
        prefix: &[u8],
        base: &Path,
        blame: &Path,
    ) -> Option<PathBuf> {
        let (_, text, _) = self.read(file, Age::Old)?;
        let mut line = text.strip_prefix(prefix)?;
        while let [rest @ .., b'\n' | b'\r'] = line {
            line = rest;
        }
        let path = line.split(|&byte| byte == 0).next()?;
        self.follow(&base.join(OsStr::from_bytes(path)), blame)
    }

    /// Resolves `path`, unlocking each step. If it could lead git elsewhere than it leads us, as
    /// through /proc/self, the command's link on the way is moved aside, or else `blame`.
    fn follow(&mut self, path: &Path, blame: &Path) -> Option<PathBuf> {
        let mut found = PathBuf::new();
        let mut suspects = Vec::new();
        match self.resolve(path, &mut found, &mut suspects) {
            Ok(()) => return Some(found),
            Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
            Err(_) => {}
        }
        if blame.parent().is_some_and(|parent| self.quarantine.unlock(parent)) {
            suspects.push(blame.into());
        }
        let culprit = suspects.iter().find(|path| {
            path.symlink_metadata()
                .is_ok_and(|found| !found.is_dir() && self.is_commands(path, &found, Age::Old))
        })?;
        self.quarantine.move_aside(culprit, "where it leads cannot be checked");
        None
    }

    fn resolve(
        &mut self,
        path: &Path,
        found: &mut PathBuf,
        links: &mut Vec<PathBuf>,
    ) -> Result<(), ErrorKind> {
        for component in path.components() {
            if component == Component::ParentDir {
                found.pop();
                continue;
            }
            found.push(component);
            if found.starts_with("/proc") || links.len() > MAX_LINKS {
                return Err(ErrorKind::InvalidInput);
            }
            if !self.quarantine.unlock(found) {
                let target = fs::read_link(&found).map_err(|error| error.kind())?;
                links.push(found.clone());
                found.pop();
                self.resolve(&target, found, links)?;
            }
        }
        Ok(())
    }

    /// Whether the command may have written the file, and had no grant for it by name.
    fn is_commands(&self, path: &Path, metadata: &Metadata, age: Age) -> bool {
        if self.baseline.is_granted(path) || self.baseline.is_unchanged(path, metadata) {
            return false;
        }
        // When the host replaces a file, the read-only mount on it goes too.
        let parent = path.parent().unwrap_or(path);
        let has_changed = self.guards.survey.start.precedes_change(metadata);
        self.guards.writable.contains(parent) && (age == Age::New || has_changed)
    }

    fn age(&self, directory: &Path) -> Age {
        let is_new = directory.metadata().is_ok_and(|metadata| {
            !self.baseline.git_directories.contains(&file_id(&metadata))
                && self.guards.survey.is_new(directory, &metadata)
        });
        if is_new { Age::New } else { Age::Old }
    }

    /// `directory` is free of links.
    fn repository(&mut self, directory: &Path, root: Option<&Path>) {
        if !self.quarantine.unlock(directory) {
            return;
        }
        let pointer = directory.join("commondir");
        let common = self.follow(&pointer, &pointer);
        let common = common.and_then(|file| self.named_in(&file, b"", directory, &pointer));
        let common = common.as_deref().unwrap_or(directory);
        let (age, common_age) = (self.age(directory), self.age(common));

        let mut settings = self.baseline.relative_settings.clone();
        self.config(&common.join("config"), directory, common_age, 0, &mut settings);
        self.config(&directory.join("config.worktree"), directory, age, 0, &mut settings);
        let values =
            |name: &'static str| settings.iter().filter(move |setting| setting.name == name);
        let mut roots: Vec<_> = root.map(Path::to_path_buf).into_iter().collect();
        roots.extend(values("core.worktree").map(|root| root.path_from(Path::new("~"), directory)));
        let has_new_pointer = root.is_some_and(|root| self.is_new_pointer(&root.join(".git")));
        let tree_age = if has_new_pointer { Age::New } else { age };
        // The hooks that a push runs start in the git directory.
        for base in roots.iter().map(|root| &**root).chain([directory]) {
            for setting in values("core.hookspath").filter(|setting| !setting.value.is_empty()) {
                self.hooks(&setting.path_from(&self.baseline.home, base), tree_age);
            }
            let home = &self.baseline.home;
            for path in settings.iter().flat_map(|setting| keys::paths_in_command(setting, home)) {
                self.script(
                    &base.join(&path),
                    if path.is_absolute() { Age::Old } else { tree_age },
                );
            }
        }
        if !roots.is_empty() && (self.index_has_changed(directory, age) || has_new_pointer) {
            let format = values("extensions.objectformat").next_back();
            let is_sha256 = format.is_some_and(|format| format.value == b"sha256");
            for name in index::gitlinks(directory, if is_sha256 { 32 } else { 20 }) {
                for root in &roots {
                    let inner = self.follow(&root.join(&name), &directory.join("index"));
                    self.sites.extend(inner.map(Site::WorkTree));
                }
            }
        }
        if self.seen.insert(directory.into()) {
            self.hooks(&common.join("hooks"), common_age);
            self.alternates(common, common_age);
            self.unfinished_work(directory, age);
            self.inner_git_directories(&directory.join("modules"));
            self.inner_git_directories(&directory.join("worktrees"));
        }
    }

    /// Whether the command made this `.git`, and so chose the work tree that goes with it.
    fn is_new_pointer(&self, pointer: &Path) -> bool {
        let Ok(metadata) = pointer.symlink_metadata() else { return false };
        if metadata.is_dir() {
            return self.age(pointer) == Age::New;
        }
        let is_new = self.guards.survey.is_new(pointer, &metadata);
        self.is_commands(pointer, &metadata, if is_new { Age::New } else { Age::Old })
    }

    fn index_has_changed(&mut self, directory: &Path, age: Age) -> bool {
        let mut has_changed = age == Age::New;
        for path in index::files(directory) {
            let Some(file) = self.follow(&path, &path) else { continue };
            let (Ok(link), Ok(metadata)) = (path.symlink_metadata(), file.metadata()) else {
                continue;
            };
            let is_commands =
                self.is_commands(&path, &link, age) || self.is_commands(&file, &metadata, age);
            if is_commands && metadata.len() > index::MAX_BYTES {
                self.quarantine.move_aside(&path, "it is too large to check for submodules");
            }
            has_changed |= is_commands;
        }
        has_changed
    }

    /// A submodule's name can have slashes, so its directory can be at any depth.
    fn inner_git_directories(&mut self, top: &Path) {
        let (mut stack, mut seen) = (vec![top.to_path_buf()], BTreeSet::new());
        while let Some(path) = stack.pop() {
            let Some(directory) = self.follow(&path, &path) else { continue };
            if !self.guards.writable.contains(&directory) || !seen.insert(directory.clone()) {
                continue;
            }
            if directory.join("HEAD").symlink_metadata().is_ok() {
                self.sites.push(Site::GitDirectory(directory.clone()));
                if path != top {
                    continue;
                }
            }
            stack.extend(
                fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        }
    }

    /// The file that git would read at `path`, its text, and whether the command may have written
    /// it. What the command put there and cannot be checked is moved aside.
    fn read(&mut self, path: &Path, age: Age) -> Option<(PathBuf, Vec<u8>, bool)> {
        let parent = path.parent()?;
        let path = self.follow(parent, parent)?.join(path.file_name()?);
        let metadata = path.symlink_metadata().ok()?;
        let mut is_commands = self.is_commands(&path, &metadata, age);
        if is_commands && !metadata.is_file() {
            self.quarantine.move_aside(&path, "it is not a regular file");
            return None;
        }
        let file = self.follow(&path, &path)?;
        if metadata.is_symlink() {
            is_commands = self.is_commands(&file, &file.metadata().ok()?, age);
        }
        match host::read_settings(&file) {
            Ok(text) => return Some((file, text, is_commands)),
            Err(error) if is_commands => self.quarantine.move_aside(&file, &host::describe(&error)),
            Err(_) => {}
        }
        None
    }

    /// Checks a config file and its includes, and adds the settings that stand to `all`.
    fn config(
        &mut self,
        path: &Path,
        directory: &Path,
        age: Age,
        depth: usize,
        all: &mut Vec<Setting>,
    ) {
        let Some((file, text, is_commands)) = self.read(path, age) else { return };
        let config::Parsed { mut settings, is_valid } = config::parse(&text);
        if self.baseline.is_granted(&file) {
            // Whoever may write the config may also choose what git runs.
            settings
                .retain(|setting| setting.name == "core.worktree" || keys::is_harmless(setting));
        }
        if is_commands {
            let (kept, refused): (Vec<_>, Vec<_>) =
                settings.into_iter().partition(|setting| self.may_stand(setting, directory));
            if !refused.is_empty() || !is_valid {
                let mut faults: Vec<_> = refused.iter().take(5).map(Setting::full_name).collect();
                faults.extend((!is_valid).then(|| "a syntax error".into()));
                let text: Vec<_> = kept.iter().flat_map(Setting::text).collect();
                self.quarantine.replace(&file, &faults.join(", "), Some(&text));
            }
            settings = kept;
        }
        for setting in settings {
            if setting.is_include() && depth < MAX_INCLUDE_DEPTH {
                let included =
                    setting.path_from(&self.baseline.home, path.parent().unwrap_or(path));
                // A file that includes itself twice would otherwise be read a thousand times.
                if !all.contains(&setting) {
                    all.push(setting);
                    self.config(&included, directory, age, depth + 1, all);
                }
            } else {
                all.push(setting);
            }
        }
    }

    fn may_stand(&mut self, setting: &Setting, directory: &Path) -> bool {
        if setting.name != "core.worktree" {
            return keys::is_harmless(setting) || self.baseline.settings.contains(setting);
        }
        // A checkout writes wherever this leads.
        let (path, mut root) = (directory.join(OsStr::from_bytes(&setting.value)), PathBuf::new());
        matches!(self.resolve(&path, &mut root, &mut Vec::new()), Ok(()) | Err(ErrorKind::NotFound))
            && (self.guards.writable.contains(&root) || self.baseline.settings.contains(setting))
    }
}
