//! Git on the host runs what a repository's hooks and config say, so the command cannot write them.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::config::{self, MAX_INCLUDE_DEPTH, Setting};
use super::config_writes::ConfigWrites;
use super::guard::{Absent, Guards, Readable, Writable};
use super::repository::{self, Copied, Repository};
use super::survey::{Site, Survey, file_id};
use super::vet::{Baseline, TODO_LIST};
use super::{Error, alternates, hooks, keys, user};
use crate::host::{self, Caller, Resolved};
use crate::planner::Tree;
use launcher::plan::{Kind, Mask};

/// How deep the names of submodules go, nested ones included.
const MAX_MODULE_DEPTH: usize = 24;
/// The largest index that is searched for gitlinks before a run. It holds about 5,000 names.
const MAX_INDEX_BYTES: u64 = 512 << 10;

pub(in crate::planner) fn protect(
    caller: &Caller,
    repositories: &[Repository],
    copied: &Copied,
    tree: &mut Tree,
) -> Result<Guards, Error> {
    let granted = tree.directories().filter(|(_, host)| host.write).map(|(path, _)| path);
    let cwd = caller.cwd.as_deref().filter(|cwd| tree.writable(cwd));
    let tops = granted.chain(cwd).filter(|top| !copied.contains(top));
    let tops: Vec<_> = tops.map(PathBuf::from).collect();
    let writes = tree.has_writable_directory();
    let (survey, mut nested) = Survey::before(tops, &Writable::of(tree, copied));

    let mut shield = Shield::new(caller, tree, copied);
    shield.granted_object_stores();
    if writes {
        shield.user_settings()?;
    }
    // Where the survey reached every directory, it has found the submodules too.
    let submodules = |repository: &Repository| match survey.unexplored() {
        [] => Vec::new(),
        _ if copied.contains(&repository.root) => Vec::new(),
        _ => submodule_paths(caller, repository).into_iter().map(Site::WorkTree).collect(),
    };
    for repository in repositories {
        shield.repository(repository)?;
        nested.extend(submodules(repository));
    }
    shield.mounts.clear();
    let mut nested = VecDeque::from(nested);
    while let Some(site) = nested.pop_front() {
        if !shield.tree.writable(site.path()) || shield.sites.contains(&site) {
            continue;
        }
        let repository = match &site {
            Site::WorkTree(root) => Repository::at(caller, root),
            Site::GitDirectory(directory) => Repository::bare(caller, directory),
        };
        if let Some(repository) = repository {
            shield.repository(&repository)?;
            nested.extend(submodules(&repository));
        }
        shield.sites.insert(site);
    }

    let Shield { tree, baseline, absent, mut sites, mounts, config_writes, obeyed, .. } = shield;
    sites.retain(|site| writes && !copied.contains(site.path()));
    Ok(Guards {
        absent,
        writable: Writable::of(tree, copied),
        readable: Readable::default(),
        survey,
        baseline,
        sites,
        nested_mounts: mounts,
        config_writes,
        obeyed_in_workspace: obeyed,
    })
}

/// The paths that git on the host obeys for the repositories, bare or not, at these directories.
pub(super) fn list_obeyed(
    caller: &Caller,
    directories: &[PathBuf],
) -> Result<BTreeSet<PathBuf>, Error> {
    let at = |path| Repository::at(caller, path).into_iter().chain(Repository::bare(caller, path));
    let repositories: Vec<_> = directories.iter().map(PathBuf::as_path).flat_map(at).collect();
    let (mut tree, everything) = (Tree::new(false), Copied(vec!["/".into()]));
    let mut shield = Shield::new(caller, &mut tree, &everything);
    if !repositories.is_empty() {
        shield.user_settings()?;
    }
    repositories.iter().try_for_each(|repository| shield.repository(repository))?;
    Ok(shield.obeyed)
}

/// Where `git status` would enter a submodule, whether or not one is there now.
fn submodule_paths(caller: &Caller, repository: &Repository) -> Vec<PathBuf> {
    let listed = config::read(&repository.root.join(".gitmodules"));
    let listed = listed.iter().filter(|setting| setting.name == "submodule.path");
    let mut paths: Vec<_> = listed.map(|setting| setting.path(caller, &repository.root)).collect();
    let index = repository.directory.path.join("index").metadata();
    if index.is_ok_and(|index| index.len() <= MAX_INDEX_BYTES) {
        let gitlinks = repository.directories(caller).gitlinks();
        paths.extend(gitlinks.iter().map(|name| repository.root.join(name)));
    }
    paths.iter().filter_map(|path| caller.resolve(path).ok()).map(|found| found.path).collect()
}

/// Whose config a file is.
#[derive(Clone, Copy)]
enum Scope<'a> {
    User,
    Template,
    /// With the directory in which its hooks run.
    Repository(&'a Path),
}

struct Shield<'a> {
    caller: &'a Caller,
    tree: &'a mut Tree,
    baseline: Baseline,
    absent: BTreeSet<Absent>,
    sites: BTreeSet<Site>,
    /// Each directory and config file, with the work tree that it was read for.
    seen: BTreeSet<(PathBuf, PathBuf)>,
    /// What has been made read-only.
    mounts: BTreeSet<PathBuf>,
    config_writes: Vec<ConfigWrites>,
    /// Git on the host obeys nothing in a copy, so a path there is only listed, in `obeyed`.
    copied: &'a Copied,
    obeyed: BTreeSet<PathBuf>,
}

impl<'a> Shield<'a> {
    fn new(caller: &'a Caller, tree: &'a mut Tree, copied: &'a Copied) -> Self {
        let (home, named) = (caller.home.clone(), tree.named_writes());
        Self {
            caller,
            tree,
            baseline: Baseline { home, named, ..Baseline::default() },
            absent: BTreeSet::new(),
            sites: BTreeSet::new(),
            seen: BTreeSet::new(),
            mounts: BTreeSet::new(),
            config_writes: Vec::new(),
            copied,
            obeyed: BTreeSet::new(),
        }
    }

    /// A grant of `objects` or `objects/info` alone is enough to write an alternates file.
    fn granted_object_stores(&mut self) {
        for grant in &self.baseline.named {
            let store = grant.ancestors().take(2).find(|above| above.ends_with("objects"));
            if let Some(directory) = store.and_then(Path::parent) {
                self.baseline.alternates.insert(directory.into(), alternates::trusted(directory));
                self.sites.insert(Site::GitDirectory(directory.into()));
            }
        }
    }

    fn hold_route(&mut self, found: &Resolved) {
        let links = found.links.iter().map(|link| &link.path);
        self.obeyed.extend(links.filter(|link| self.copied.contains(link)).cloned());
        self.tree.hold_route_where(self.caller, found, |step| !self.copied.contains(step));
    }

    fn user_settings(&mut self) -> Result<(), Error> {
        let caller = self.caller;
        for path in user::system_config(caller).into_iter().chain(user::global_configs(caller)) {
            self.config(&path, Scope::User, 0)?;
        }
        for setting in user::default_files(caller).into_iter().chain(user::from_environment()) {
            self.setting(setting, Path::new("/"), Scope::User, 0)?;
        }
        Ok(())
    }

    fn repository(&mut self, repository: &Repository) -> Result<(), Error> {
        let Repository { root, pointer, directory } = repository;
        if !pointer.is_dir() {
            self.file(&root.join(".git"));
        }
        self.hold_route(pointer);
        self.sites.insert(match directory.path == *root {
            true => Site::GitDirectory(root.clone()),
            false => Site::WorkTree(root.clone()),
        });
        self.baseline.git_directories.extend(directory.about.as_deref().map(file_id));
        self.git_directory(&repository.common(self.caller), root, 0)
    }

    fn git_directory(&mut self, found: &Resolved, root: &Path, depth: usize) -> Result<(), Error> {
        let relevant = [&*found.path, root]
            .iter()
            .any(|path| self.tree.writable(path) || self.copied.contains(path));
        if !relevant || !self.seen.insert((found.path.clone(), root.into())) {
            return Ok(());
        }
        self.hold_route(found);
        let directory = &found.path;
        self.baseline.alternates.insert(directory.clone(), alternates::trusted(directory));
        if self.copied.contains(directory) {
            self.obeyed.insert(directory.join(alternates::FILE));
        }
        self.hooks(&directory.join("hooks"));
        for setting in self.baseline.relative_settings.clone() {
            self.setting(setting, root, Scope::Repository(root), 0)?;
        }
        let config = directory.join("config");
        self.config(&config, Scope::Repository(root), 0)?;
        if self.mounts.contains(&config) {
            ConfigWrites::watch(&config, root, &mut self.config_writes);
        }
        for own in children(&directory.join("worktrees")).into_iter().chain([directory.clone()]) {
            if own != *directory {
                self.keep_worktree(&own);
            }
            // `commondir` makes git take the hooks and the config from another directory.
            self.file(&own.join("commondir"));
            self.config(&own.join("config.worktree"), Scope::Repository(root), 0)?;
            let todo_list = host::read_settings(&own.join(TODO_LIST)).unwrap_or_default();
            let lines = todo_list.split(|&byte| byte == b'\n');
            self.baseline.todo_lines.extend(lines.map(|line| line.trim_ascii().to_vec()));
            let metadata = self.caller.existing(&own).and_then(|own| own.about);
            self.baseline.git_directories.extend(metadata.as_deref().map(file_id));
        }
        self.modules(&directory.join("modules"), depth)
    }

    /// `git worktree prune` and `git gc` delete the index and HEAD of a linked worktree whose `.git`
    /// they cannot find. So one that is not granted still has that name, which cannot be opened.
    fn keep_worktree(&mut self, own: &Path) {
        if let Some(pointer) = repository::follow(self.caller, &own.join("gitdir"), b"")
            && pointer.is_file()
            && pointer.path.ends_with(".git")
            && self.tree.host(&pointer.path).is_none()
        {
            self.tree.route(&pointer);
            self.tree.insert(pointer.path, Kind::Ungranted(Mask::File));
        }
    }

    fn modules(&mut self, directory: &Path, depth: usize) -> Result<(), Error> {
        for child in children(directory).into_iter().filter(|_| depth < MAX_MODULE_DEPTH) {
            let Some(module) = self.caller.existing(&child).filter(|_| child.join("HEAD").exists())
            else {
                self.modules(&child, depth + 1)?;
                continue;
            };
            let settings = config::read(&child.join("config"));
            let root = settings.iter().rfind(|setting| setting.name == "core.worktree");
            let root = root.and_then(|root| self.caller.existing(&root.path(self.caller, &child)));
            let root = root.map_or(child, |root| root.path);
            if root.join(".git").is_file() {
                self.file(&root.join(".git"));
            }
            self.git_directory(&module, &root, depth + 1)?;
        }
        Ok(())
    }

    fn config(&mut self, path: &Path, scope: Scope, depth: usize) -> Result<(), Error> {
        let root = if let Scope::Repository(root) = scope { root } else { Path::new("") };
        let Some(file) = self.file(path).filter(Resolved::is_file) else { return Ok(()) };
        if !self.seen.insert((file.path.clone(), root.into())) {
            return Ok(());
        }
        let text = match host::read_settings(&file.path) {
            Ok(text) => text,
            // Git on the host cannot read it either.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
            Err(error) => {
                return Err(Error::Unreadable { path: file.path, cause: host::describe(&error) });
            }
        };
        for setting in config::parse(&text).settings {
            self.setting(setting, path.parent().unwrap_or(path), scope, depth)?;
        }
        Ok(())
    }

    /// Protects what a setting names. `base` is the directory of the file that has the setting.
    fn setting(
        &mut self,
        setting: Setting,
        base: &Path,
        scope: Scope,
        depth: usize,
    ) -> Result<(), Error> {
        let caller = self.caller;
        for path in keys::paths_in_command(&setting, &caller.home) {
            let path = match scope {
                Scope::Repository(root) => root.join(path),
                _ if path.is_absolute() => path,
                Scope::Template => continue,
                Scope::User => {
                    self.baseline.relative_settings.push(setting.clone());
                    continue;
                }
            };
            if caller.existing(&path).is_some_and(|script| script.is_file()) {
                self.file(&path);
            }
        }
        match (&*setting.name, scope) {
            _ if setting.value.is_empty() => {}
            _ if setting.is_include() && depth < MAX_INCLUDE_DEPTH => {
                self.config(&setting.path(caller, base), scope, depth + 1)?;
            }
            ("core.hookspath", Scope::Repository(root)) => self.hooks(&setting.path(caller, root)),
            ("core.hookspath", Scope::User) if !setting.is_absolute_path() => {
                self.baseline.relative_settings.push(setting.clone());
            }
            _ if !setting.is_absolute_path() => {}
            ("core.hookspath", _) => self.hooks(&setting.path(caller, base)),
            ("init.templatedir", Scope::User) => {
                let template = setting.path(caller, base);
                self.hooks(&template.join("hooks"));
                self.config(&template.join("config"), Scope::Template, 0)?;
                self.file(&template);
            }
            // It is copied into later sandboxes, so it must not become a link to a secret.
            _ if keys::names_file(&setting) => _ = self.file(&setting.path(caller, base)),
            _ => {}
        }
        if !matches!(scope, Scope::User) {
            self.baseline.settings.insert(setting);
        }
        Ok(())
    }

    fn hooks(&mut self, path: &Path) {
        let Some(directory) = self.file(path) else { return };
        if self.baseline.named.contains(&directory.path) {
            return;
        }
        let mut files = hooks::files(&directory.path);
        if let Some(scripts) = hooks::husky_scripts(&directory.path) {
            files.extend(hooks::files(scripts).into_iter().filter(|file| hooks::is_hook(file)));
        }
        // A hook is often a link to a script in the work tree.
        while let Some(file) = files.pop() {
            let is_directory = self.file(&file).is_some_and(|found| found.is_dir());
            if is_directory && !file.is_symlink() && directory.path.ends_with("hooks") {
                files.extend(hooks::files(&file));
            }
        }
    }

    /// Makes `path` read-only, or guards it if it is absent. Returns it if it exists.
    fn file(&mut self, path: &Path) -> Option<Resolved> {
        let found = self.caller.resolve(path).ok()?;
        let links = found.links.iter().map(|link| (&link.path, &link.about));
        for (path, metadata) in links.chain(found.about.iter().map(|about| (&found.path, about))) {
            self.baseline.files.insert(path.clone(), (&**metadata).into());
        }
        if self.baseline.named.contains(&found.path) {
            return Some(found);
        }
        self.hold_route(&found);
        if self.copied.contains(&found.path) {
            self.obeyed.insert(found.path.clone());
            return found.about.is_some().then_some(found);
        }
        if found.about.is_some() {
            if self.tree.host(&found.path).is_some_and(|host| host.write && !host.devices) {
                self.mounts.insert(found.path.clone());
                self.tree.mount(&found, |host| host.write = false);
            }
            return Some(found);
        }
        let absent = found
            .path
            .ancestors()
            .take_while(|above| self.caller.existing(above).is_none())
            .last()?;
        if self.tree.writable(absent) {
            self.absent.insert(Absent { first_absent: absent.into(), path: found.path.clone() });
        }
        None
    }
}

/// The directories in `directory`, and no links to them.
fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
