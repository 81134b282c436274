//! The sandbox's file tree while it is being worked out. Every path in it is free of links.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::parents;
use crate::host::{Caller, Resolved};
use launcher::plan::{Bind, Execute, Kind, Node};

/// Keyed on bytes, which compare faster than components and still put a parent first.
pub struct Tree {
    /// The mounts, and the files that we write.
    nodes: BTreeMap<OsString, Kind>,
    /// Links, plain directories and ungranted entries, to be made wherever the host's are not visible.
    scaffold: BTreeMap<OsString, Kind>,
    /// What must not be renamed or replaced.
    held: BTreeMap<OsString, Bind>,
    executes_all: bool,
}

impl Tree {
    pub(super) fn new(executes_all: bool) -> Self {
        let (nodes, scaffold, held) = Default::default();
        Self { nodes, scaffold, held, executes_all }
    }

    /// The nearest node at or above `path`.
    pub fn cover<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Kind)> {
        // Cutting at slashes is several times as fast as `ancestors`, and these paths are normal.
        let bytes = path.as_os_str().as_bytes();
        let ends =
            (1..=bytes.len()).rev().filter(|&end| matches!(bytes.get(end), None | Some(b'/')));
        ends.map(|end| OsStr::from_bytes(&bytes[..end]))
            .find_map(|above| Some((Path::new(above), self.nodes.get(above)?)))
    }

    /// The grant through which the host's `path` is visible.
    pub fn host(&self, path: &Path) -> Option<Bind> {
        if let Some((_, Kind::Bind(host))) = self.cover(path) { Some(*host) } else { None }
    }

    pub fn writable(&self, path: &Path) -> bool {
        self.host(path).is_some_and(|host| host.write)
    }

    /// Whether `found` is visible by the name that it was looked up by.
    pub fn shows(&self, found: &Resolved) -> bool {
        found.places().all(|place| {
            let made = self.scaffold.get(place.as_os_str());
            self.host(place).is_some() || matches!(made, Some(Kind::Link(_) | Kind::Directory))
        })
    }

    pub fn has_grant_beneath(&self, directory: &Path) -> bool {
        self.beneath(directory).any(|(_, kind)| matches!(kind, Kind::Bind(_)))
    }

    pub(super) fn is_viewed(&self, path: &Path) -> bool {
        self.scaffold
            .values()
            .any(|kind| matches!(kind, Kind::View { of, .. } if path.starts_with(of)))
    }

    pub(super) fn has_link_in(&self, directory: &Path) -> bool {
        self.beneath(directory).any(|(_, kind)| matches!(kind, Kind::Link(_)))
    }

    pub(super) fn links(&self, path: impl AsRef<OsStr>) -> bool {
        matches!(self.scaffold.get(path.as_ref()), Some(Kind::Link(_)))
    }

    pub(super) fn is_ungranted(&self, path: &Path) -> bool {
        matches!(self.scaffold.get(path.as_os_str()), Some(Kind::Ungranted(_)))
    }

    pub(super) fn ungranted(&self) -> impl Iterator<Item = &Path> {
        let entries = self.scaffold.iter().filter(|(_, kind)| matches!(kind, Kind::Ungranted(_)));
        entries.map(|(path, _)| Path::new(path))
    }

    pub(super) fn exactly(&self, path: &Path) -> Option<&Kind> {
        self.nodes.get(path.as_os_str())
    }

    /// Whether anything is planned at `path` or beneath it.
    pub(super) fn uses(&self, path: &Path) -> bool {
        self.nodes.contains_key(path.as_os_str())
            || self.scaffold.contains_key(path.as_os_str())
            || self.beneath(path).next().is_some()
    }

    pub(super) fn private_directories(&self) -> Vec<PathBuf> {
        let private = self.nodes.iter().filter(|(_, kind)| matches!(kind, Kind::Tmpfs { .. }));
        private.map(|(path, _)| path.into()).collect()
    }

    pub(super) fn beneath(&self, directory: &Path) -> impl Iterator<Item = (&Path, &Kind)> {
        let start = directory.join("").into_os_string();
        [&self.nodes, &self.scaffold].into_iter().flat_map(move |map| {
            let start = start.clone();
            let after = map.range::<OsStr, _>((Bound::Excluded(&*start), Bound::Unbounded));
            let within = after.take_while(move |(path, _)| {
                path.as_encoded_bytes().starts_with(start.as_encoded_bytes())
            });
            within.map(|(path, kind)| (Path::new(path), kind))
        })
    }

    pub(super) fn directories(&self) -> impl Iterator<Item = (&Path, Bind)> {
        self.nodes.iter().filter_map(|(path, kind)| match kind {
            Kind::Bind(host) if host.directory && !host.devices => Some((Path::new(path), *host)),
            _ => None,
        })
    }

    pub(super) fn mounts(&self) -> impl Iterator<Item = (&Path, &Kind)> {
        self.nodes.iter().map(|(path, kind)| (Path::new(path), kind))
    }

    pub(super) fn named_writes(&self) -> BTreeSet<PathBuf> {
        let writes =
            self.nodes.iter().filter(|(_, kind)| matches!(kind, Kind::Bind(host) if host.write));
        writes.map(|(path, _)| path.into()).collect()
    }

    /// Whether the command can change any file of the host's.
    pub fn takes_writes(&self) -> bool {
        self.nodes
            .values()
            .any(|kind| matches!(kind, Kind::Bind(host) if host.write && !host.devices))
    }

    pub(super) fn has_writable_directory(&self) -> bool {
        self.directories().any(|(_, host)| host.write)
    }

    pub(super) fn insert(&mut self, path: impl Into<PathBuf>, kind: Kind) {
        let map = if is_scaffold(&kind) { &mut self.scaffold } else { &mut self.nodes };
        map.insert(path.into().into(), kind);
    }

    pub(super) fn unmount(&mut self, path: &Path) {
        self.nodes.remove(path.as_os_str());
    }

    pub(super) fn remove_where(&mut self, gone: impl Fn(&Path) -> bool) {
        self.nodes.retain(|path, _| !gone(Path::new(path)));
        self.scaffold.retain(|path, _| !gone(Path::new(path)));
    }

    /// Makes the links that lead to `found`, so that its usual name works.
    pub(super) fn route(&mut self, found: &Resolved) {
        for link in &found.links {
            self.insert(&link.path, Kind::Link(link.target.clone()));
        }
        for directory in &found.detours {
            self.insert(directory, Kind::Directory);
        }
    }

    /// Mounts `found` with the access that it has so far, or read-only, and lets `change` adjust it.
    pub(super) fn mount(&mut self, found: &Resolved, change: impl FnOnce(&mut Bind)) {
        let (Some(about), path) = (found.about.as_deref(), &*found.path) else { return };
        self.route(found);
        let (kind, so_far) = (about.file_type(), self.host(path));
        let device_directory =
            kind.is_dir() && path.starts_with("/dev") && !path.starts_with("/dev/shm");
        let mut host = Bind {
            stamp: about.into(),
            pinned: so_far.is_some_and(|host| host.pinned),
            directory: kind.is_dir(),
            devices: kind.is_char_device() || kind.is_block_device() || device_directory,
            write: so_far.is_some_and(|host| host.write),
            connect: so_far.is_some_and(|host| host.connect),
            execute: so_far
                .map_or(if self.executes_all { Execute::Run } else { Execute::No }, |host| {
                    host.execute
                }),
        };
        change(&mut host);
        self.insert(path, Kind::Bind(host));
    }

    /// Makes `found` visible, and leaves it as it is if a grant already does.
    pub(super) fn expose(&mut self, found: &Resolved) {
        match self.host(&found.path) {
            Some(_) => self.route(found),
            None => self.mount(found, |_| {}),
        }
    }

    /// Makes `found` read-only if it is writable, and keeps its name from being given to another.
    pub(super) fn protect(&mut self, caller: &Caller, found: &Resolved) {
        self.hold_route(caller, found);
        if self.host(&found.path).is_some_and(|host| host.write && !host.devices) {
            self.mount(found, |host| host.write = false);
        }
    }

    /// A mount moves with its parent, and a link can be replaced. A mount point can be neither
    /// renamed nor removed, so each writable step on the way to `found` becomes one.
    pub(super) fn hold_route(&mut self, caller: &Caller, found: &Resolved) {
        self.hold_route_where(caller, found, |_| true);
    }

    pub(super) fn hold_route_where(
        &mut self,
        caller: &Caller,
        found: &Resolved,
        needs_holding: impl Fn(&Path) -> bool,
    ) {
        for link in found.links.iter().filter(|link| needs_holding(&link.path)) {
            self.hold(&link.path, &link.about);
        }
        for above in found.places().flat_map(|place| place.ancestors().skip(1)) {
            if above.parent().is_some_and(|parent| self.writable(parent))
                && needs_holding(above)
                && let Some(about) = caller.existing(above).and_then(|directory| directory.about)
            {
                self.hold(above, &about);
            }
        }
    }

    pub(super) fn hold(&mut self, path: &Path, about: &Metadata) {
        if let Some(outer) =
            path.parent().and_then(|parent| self.host(parent)).filter(|outer| outer.write)
        {
            let (stamp, directory) = (about.into(), about.is_dir());
            self.held.insert(
                path.into(),
                Bind { stamp, directory, write: false, execute: Execute::No, ..outer },
            );
        }
    }

    pub(super) fn held_directories(&self) -> Vec<Node> {
        let directories = self.held.iter().filter(|(_, host)| host.directory);
        directories
            .map(|(path, host)| Node {
                path: path.into(),
                kind: Kind::Bind(*host),
                create: false,
                source: None,
            })
            .collect()
    }

    /// The tree as the launcher builds it: with every parent directory, and with no needless mount.
    pub(super) fn nodes(&self) -> Vec<Node> {
        let mut all: BTreeMap<&OsStr, (Kind, bool)> = BTreeMap::new();
        let mut needless = BTreeSet::new();
        // A link is never made where a node needs a directory, so the launcher follows none.
        let scaffold = self.scaffold.iter().rev();
        for (name, kind) in self.nodes.iter().chain(scaffold) {
            let (path, mut kind) = (Path::new(name), kind.clone());
            let Some(parent) = path.parent() else { continue };
            let above = self
                .cover(parent)
                .map(|(path, kind)| all.get(path.as_os_str()).map_or(kind, |(kind, _)| kind));
            let create = matches!(above, None | Some(Kind::Tmpfs { .. } | Kind::ParentMount));
            match (&mut kind, above) {
                (Kind::Bind(host), Some(Kind::Bind(outer))) => {
                    host.execute = host.execute.max(outer.execute);
                    host.connect |= outer.connect;
                    let access = |host: &Bind| {
                        (host.write, host.connect, host.execute, host.devices, host.pinned)
                    };
                    if access(host) == access(outer) {
                        needless.insert(&**name);
                    }
                }
                (kind, _) if is_scaffold(kind) && (!create || all.contains_key(&**name)) => {
                    continue;
                }
                (Kind::Directory, _) => kind = parents::kind_of(path),
                _ => {}
            }
            all.insert(name, (kind, create));
            let missing = parent.ancestors().map(Path::as_os_str).filter(|_| create);
            for directory in
                missing.take_while(|above| *above != "/" && !self.nodes.contains_key(*above))
            {
                all.entry(directory)
                    .or_insert_with(|| (parents::kind_of(directory.as_ref()), true));
            }
        }
        // A held link is mounted on itself.
        for (name, link) in self
            .held
            .iter()
            .filter(|(name, host)| !host.directory && self.host(name.as_ref()).is_some())
        {
            all.insert(name, (Kind::Bind(*link), false));
        }
        let needed = all.into_iter().filter(|(path, _)| !needless.contains(path));
        needed
            .map(|(path, (kind, create))| Node { path: path.into(), kind, create, source: None })
            .collect()
    }
}

fn is_scaffold(kind: &Kind) -> bool {
    matches!(kind, Kind::Directory | Kind::Link(_) | Kind::View { .. } | Kind::Ungranted(_))
}
