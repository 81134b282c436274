//! Makes a Plan show the workspace where the original is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layers::Layers;
use super::manifest::PathSet;
use super::{Error, overlay};
use crate::host::Caller;
use crate::planner::{Draft, GitDirectories, Prepared, Sealed};
use launcher::plan::{Kind, Node, Plan};

/// The work tree, and then git's directory if that is elsewhere.
#[derive(Clone, Serialize, Deserialize)]
pub struct View(pub(super) Vec<Layers>);

impl View {
    /// `run` is the directory that is to hold the copies.
    pub(super) fn new(
        caller: &Caller,
        root: &Path,
        prepared: &Prepared,
        run: &Path,
    ) -> Result<Self, Error> {
        if !prepared.tree.writable(root) {
            return Err(Error("the policy denies the repository".into()));
        }
        let elsewhere = GitDirectories::at(caller, root)
            .map(|git| git.common)
            .filter(|common| !common.starts_with(root) && prepared.tree.writable(common));
        let mut all = Vec::new();
        for (original, name) in [root.into()].into_iter().chain(elsewhere).zip(["tree", "git"]) {
            let layers = Layers { original, directory: run.join(name), overlaid: [].into() };
            if layers.original.parent().is_some_and(|above| prepared.tree.writable(above)) {
                return Err(Error(format!(
                    "a write grant above {} would let the command change the original; remove it",
                    layers.original.display()
                )));
            }
            all.push(layers);
        }
        Ok(Self(all))
    }

    pub fn layers(&self) -> &[Layers] {
        &self.0
    }

    /// `None` for a path that is overlaid, or outside the workspace.
    pub(super) fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        self.0.iter().find_map(|layers| {
            let path = path.strip_prefix(&layers.original).ok()?;
            (!layers.is_overlaid(path)).then(|| layers.locate(path))
        })
    }

    fn contains(&self, path: &Path) -> bool {
        self.0.iter().any(|layers| path.starts_with(&layers.original))
    }

    /// What the Plan masks there, and so what is not copied.
    pub(super) fn masked(&self, prepared: &Prepared) -> PathSet {
        let masks = prepared.plan.nodes.iter().filter(|node| matches!(node.kind, Kind::Mask(_)));
        masks.map(|node| node.path.clone()).filter(|path| self.contains(path)).collect()
    }

    /// What the Plan protects there or git on the host obeys, and so what no apply may change.
    pub(super) fn protected(&self, prepared: &Prepared) -> PathSet {
        let is_open = |node: &&Node| matches!(node.kind, Kind::Bind(host) if host.write);
        let nodes =
            prepared.plan.nodes.iter().filter(|node| !is_open(node)).map(|node| &*node.path);
        let paths = nodes.chain(prepared.guards.obeyed_in_workspace());
        paths.filter(|path| self.contains(path)).map(Into::into).collect()
    }

    /// Points the Plan at the workspace, which makes it final.
    pub fn show(&self, draft: Draft) -> Result<Sealed, Error> {
        draft.seal(|plan| self.substitute(plan))
    }

    /// A read grant in a git directory only shows what would be hidden. Git can still write its copy.
    fn substitute(&self, plan: &mut Plan) -> Result<(), Error> {
        let Plan { nodes, held, .. } = plan;

        let is_gits = |path: &Path| {
            path.iter().any(|name| name == ".git")
                || self.0[1..].iter().any(|common| path.starts_with(&common.original))
        };
        held.retain(|node| !self.contains(&node.path) || !is_gits(&node.path));
        // What is beneath a mask was not copied, and nor was what the host has made since.
        let is_absent = |node: &Node| {
            let found = self.copy_of(&node.path).map(|copy| copy.symlink_metadata());
            let unreachable = [ErrorKind::NotFound, ErrorKind::PermissionDenied];
            matches!(found, Some(Err(error)) if unreachable.contains(&error.kind()))
        };
        held.retain(|node| !is_absent(node));
        nodes.retain(|node| !matches!(node.kind, Kind::Mask(_)) || !is_absent(node));
        nodes.retain(|Node { path, kind, create, .. }| {
            let is_guard = matches!(kind, Kind::Bind(host) if !host.write) && !create;
            !(is_guard && self.contains(path) && (is_gits(path) || path.is_symlink()))
        });
        overlay::show(&self.0, plan)
    }
}
