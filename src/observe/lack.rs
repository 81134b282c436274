//! Finds the misses that the sandbox caused. A hidden file gives the same error as an absent one, so
//! only what would have worked on the host counts.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::{Access, scope, sensitive};
use crate::binary::{Inspector, Program};
use crate::host::{Caller, Resolved};
use crate::planner::{Prepared, Tree, UNGRANTED};
use launcher::plan::{Execute, Kind};

/// Something that the host has and the sandbox withheld.
#[derive(Clone)]
pub(super) struct Lack {
    /// On the host, by the name that the command used.
    pub path: PathBuf,
    pub found: Resolved,
    pub need: Need,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Read,
    /// To start it, with its interpreter and libraries.
    Start,
    /// The same, for a program that was looked for on `PATH`.
    StartByName,
    /// It is visible, and execution is limited to other files.
    Execute,
    Connect,
    Write,
    /// To add, remove or rename it, which is a write to its directory.
    WriteParent,
}

/// The host, and the sandbox's view of it.
pub(super) struct View<'a> {
    pub caller: &'a Caller,
    pub prepared: &'a Prepared,
    /// The command's home, if that is not the user's.
    pub home: Option<&'a Path>,
    search_path: Vec<PathBuf>,
    pub secrets: HashSet<PathBuf>,
    pub broad: HashSet<PathBuf>,
    /// For each directory that was searched, whether it has nothing private in it.
    pub searched: RefCell<HashMap<PathBuf, bool>>,
}

impl<'a> View<'a> {
    pub fn new(caller: &'a Caller, prepared: &'a Prepared) -> Self {
        let variable = |wanted: &str| {
            prepared.plan.env.iter().find(|(name, _)| name == wanted).map(|(_, value)| value)
        };
        let home = variable("HOME").map(Path::new).filter(|home| *home != caller.home);
        let search_path = variable("PATH").into_iter().flat_map(env::split_paths).collect();
        let (secrets, broad) = (sensitive::secret_places(caller), scope::broad_directories(caller));
        Self { caller, prepared, home, search_path, secrets, broad, searched: RefCell::default() }
    }

    /// The host's path that the command would have used outside.
    pub fn on_host(&self, inside: &Path) -> PathBuf {
        let in_home = self.home.and_then(|home| inside.strip_prefix(home).ok());
        match (in_home, inside.strip_prefix(UNGRANTED)) {
            (Some(rest), _) => self.caller.home.join(rest),
            (_, Ok(rest)) => Path::new("/").join(rest),
            _ => inside.into(),
        }
    }

    /// The host's directory that the command started in.
    pub fn start(&self) -> &'a Path {
        self.prepared.ungranted_cwd.as_ref().unwrap_or(&self.prepared.plan.cwd)
    }

    /// `None` if the sandbox is not why `inside` failed.
    pub fn lack(&self, inside: &Path, wanted: Access) -> Option<Lack> {
        if wanted <= Access::Execute
            && let Some(lack) = self.program_on_path(inside)
        {
            return Some(lack);
        }
        let path = self.on_host(inside);
        let found = self.caller.resolve(&path).ok()?;
        if found.places().any(|place| place.starts_with("/proc")) {
            return None;
        }
        let need = self.need(&found, wanted, inside.starts_with(UNGRANTED))?;
        Some(Lack { path: self.simplify(path, &found), found, need })
    }

    fn need(&self, found: &Resolved, wanted: Access, is_relocated: bool) -> Option<Need> {
        let tree = &self.prepared.tree;
        let is_allowed = |path: &Path, flags| access(path, flags).is_ok();
        if wanted == Access::Reshape || wanted == Access::Write && found.about.is_none() {
            let parent = found.path.parent()?;
            let is_private =
                matches!(tree.cover(parent), Some((own, Kind::Tmpfs { .. })) if own == parent);
            // Git's config and the like are replaced by a rename, which their mounts refuse.
            if tree.writable(parent) {
                return (found.about.is_some() && !tree.writable(&found.path))
                    .then_some(Need::Write);
            }
            let is_possible = parent.is_dir() && is_allowed(parent, AccessFlags::W_OK);
            return (is_possible && (is_relocated || !is_private)).then_some(Need::WriteParent);
        }
        let is_socket = found.about.as_ref()?.file_type().is_socket();
        let grant = tree.host(&found.path).filter(|_| tree.shows(found));
        match wanted {
            Access::Write if is_allowed(&found.path, AccessFlags::W_OK) => {
                (!grant.is_some_and(|grant| grant.write)).then_some(Need::Write)
            }
            Access::Connect if is_socket => {
                (!grant.is_some_and(|grant| grant.connect)).then_some(Need::Connect)
            }
            Access::Read if grant.is_none() && is_allowed(&found.path, AccessFlags::R_OK) => {
                Some(Need::Read)
            }
            Access::Execute if found.is_file() && is_allowed(&found.path, AccessFlags::X_OK) => {
                match grant {
                    Some(grant) if grant.execute != Execute::Run => Some(Need::Execute),
                    Some(_) if self.can_start(&found.path, tree) => None,
                    _ => Some(Need::Start),
                }
            }
            _ => None,
        }
    }

    /// The sandbox's `PATH` lacks the ungranted directories, so a search there fails on other paths
    /// than the one that it would have found outside.
    fn program_on_path(&self, inside: &Path) -> Option<Lack> {
        let (directory, name) = (inside.parent()?, inside.file_name()?);
        self.search_path.iter().find(|entry| *entry == directory)?;
        self.program_named(name, self.is_refusal(inside))
    }

    /// The program that `name` is on the user's `PATH`, if that is not visible or `is_refused`.
    pub fn program_named(&self, name: &OsStr, is_refused: bool) -> Option<Lack> {
        let list = self.caller.search_path();
        let path = self.inspector(&list).find(name.as_ref(), &list)?;
        let found = self.caller.existing(&path)?;
        let is_lacking = is_refused || !self.prepared.tree.shows(&found);
        is_lacking.then_some(Lack { path, found, need: Need::StartByName })
    }

    /// Whether `inside` is a script that stands on `PATH` for a program that is not granted.
    fn is_refusal(&self, inside: &Path) -> bool {
        self.prepared.plan.nodes.iter().any(|node| {
            matches!(&node.kind, Kind::Scripts(scripts)
                if scripts.iter().any(|(name, _)| node.path.join(name) == inside))
        })
    }

    /// What the program or library at `path` needs to start.
    pub fn inspect(&self, path: &Path) -> Option<Program> {
        self.inspector(&self.caller.search_path()).inspect(path).ok()
    }

    /// Whether `tree` has the interpreters and libraries of the program at `path`.
    pub fn can_start(&self, path: &Path, tree: &Tree) -> bool {
        self.inspect(path).is_none_or(|program| program.needs().all(|file| tree.shows(file)))
    }

    fn inspector<'b>(&'b self, interpreter_path: &'b OsStr) -> Inspector<'b> {
        Inspector {
            caller: self.caller,
            interpreter_path,
            system_granted: self.prepared.tree.host(Path::new("/usr/lib")).is_some(),
            granted: &|_| false,
        }
    }

    /// Takes `..` out of `path`, unless a link makes that lead elsewhere.
    fn simplify(&self, path: PathBuf, found: &Resolved) -> PathBuf {
        let mut simple = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => _ = simple.pop(),
                other => simple.push(other),
            }
        }
        let is_same = self.caller.resolve(&simple).is_ok_and(|same| same.path == found.path);
        if is_same { simple } else { path }
    }
}

impl Lack {
    pub fn access(&self) -> Access {
        match self.need {
            Need::Read => Access::Read,
            Need::Start | Need::StartByName | Need::Execute => Access::Execute,
            Need::Connect => Access::Connect,
            Need::Write | Need::WriteParent => Access::Write,
        }
    }
}
