//! Makes a Plan show the copy where the original is.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Error, at};
use crate::plan::{Kind, Node, Plan};
use crate::resolve::{GitDirectories, Prepared};

/// Each original directory with its copy: the work tree, and then git's if that is elsewhere.
#[derive(Clone, Serialize, Deserialize)]
pub struct View(pub(super) Vec<[PathBuf; 2]>);

impl View {
    pub(super) fn new(
        root: &Path,
        git: Option<&GitDirectories>,
        prepared: &Prepared,
        place: &Path,
    ) -> Result<Self, Error> {
        let elsewhere = git
            .map(|git| &git.common)
            .filter(|common| !common.starts_with(root) && prepared.tree.writable(common));
        let originals = [root].into_iter().chain(elsewhere.map(|common| &**common));
        let view = Self(
            originals
                .zip(["tree", "common"])
                .map(|(original, name)| [original.into(), place.join(name)])
                .collect(),
        );
        match view.0.iter().find(|[original, _]| {
            original.parent().is_some_and(|above| prepared.tree.writable(above))
        }) {
            Some([original, _]) => Err(Error(format!(
                "a write grant above {} would let the command change the original; remove it",
                original.display()
            ))),
            None => Ok(view),
        }
    }

    pub(super) fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        let mut pairs = self.0.iter();
        pairs.find_map(|[original, copy]| {
            Some(copy.iter().chain(path.strip_prefix(original).ok()?).collect())
        })
    }

    /// What the Plan masks there, and so what is not copied.
    pub(super) fn masked(&self, prepared: &Prepared) -> HashSet<PathBuf> {
        let masks = prepared.plan.nodes.iter().filter(|node| matches!(node.kind, Kind::Mask(_)));
        masks.map(|node| node.path.clone()).filter(|path| self.copy_of(path).is_some()).collect()
    }

    /// What the Plan protects there, and so what no patch may change.
    pub(super) fn protected(&self, prepared: &Prepared) -> HashSet<PathBuf> {
        let is_open = |node: &&Node| matches!(node.kind, Kind::Host(host) if host.write);
        let nodes =
            prepared.plan.nodes.iter().filter(|node| !is_open(node)).map(|node| &*node.path);
        let paths = nodes.chain(prepared.guards.paths());
        paths.filter(|path| self.copy_of(path).is_some()).map(Into::into).collect()
    }

    /// Git's files need no guard in a copy, as the host obeys none of them.
    pub fn show(&self, prepared: &mut Prepared) -> Result<(), Error> {
        self.0.iter().for_each(|[original, _]| prepared.guards.forget_beneath(original));
        let Plan { nodes, held, .. } = &mut prepared.plan;

        let is_gits = |path: &Path| {
            path.iter().any(|name| name == ".git")
                || self.0[1..].iter().any(|[common, _]| path.starts_with(common))
        };
        held.retain(|node| self.copy_of(&node.path).is_none() || !is_gits(&node.path));
        // What is beneath a mask was not copied, and nor was what the host has made since.
        let is_absent = |node: &Node| {
            let found = self.copy_of(&node.path).map(|copy| copy.symlink_metadata());
            matches!(found, Some(Err(error)) if error.kind() == ErrorKind::NotFound)
        };
        held.retain(|node| !is_absent(node));
        nodes.retain(|node| !matches!(node.kind, Kind::Mask(_)) || !is_absent(node));
        nodes.retain(|Node { path, kind, create, .. }| {
            let is_guard = matches!(kind, Kind::Host(host) if !host.write) && !create;
            !(is_guard && self.copy_of(path).is_some() && (is_gits(path) || path.is_symlink()))
        });
        for node in nodes.iter_mut().chain(held) {
            if let (Kind::Host(host), Some(copy)) = (&mut node.kind, self.copy_of(&node.path)) {
                // An earlier command may have had the copy, and an engine would follow its link.
                let real = copy.canonicalize().and_then(|real| {
                    if real == copy { copy.metadata() } else { Err(nix::Error::ELOOP.into()) }
                });
                (host.stamp, node.source) = ((&real.map_err(at(&copy))?).into(), Some(copy.into()));
            }
        }
        Ok(())
    }
}
