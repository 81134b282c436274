//! Makes a Plan's nodes show the workspace where the original is.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use crate::policy::syscalls::{self, Arch};
use crate::workspace::layers::{COPY, Layers};
use crate::workspace::{Error, at};
use launcher::plan::{Bind, Kind, Node, Overlay, Plan};

/// Points each node and held directory beneath an original at the workspace, and adds the overlays,
/// their mounts and their filter. It can be called again for a later sandbox on the same layers.
pub fn show(all: &[Layers], plan: &mut Plan) -> Result<(), Error> {
    let mut has_files = false;
    for layers in all {
        let mut layers = layers.clone();
        let has_overlay = !layers.overlaid.is_empty();
        if has_overlay {
            fs::create_dir_all(layers.merged()).map_err(at(&layers.merged()))?;
            clear_work_directory(&layers).map_err(at(&layers.work()))?;
            plan.overlays.mounts.push(overlay_of(&layers));
        }
        // What an earlier command has removed or renamed is now a matter of the copy.
        let upper = layers.upper();
        layers.overlaid.retain(|path| {
            !upper.join(path).symlink_metadata().is_ok_and(|it| it.file_type().is_char_device())
        });
        for path in &layers.overlaid {
            let found = metadata(&layers, path.as_ref())?;
            has_files |= !found.is_dir();
            add_node(&mut plan.nodes, &layers.original.join(path), &found);
        }
        for node in plan.nodes.iter_mut().chain(&mut plan.held) {
            redirect(node, &layers, has_overlay)?;
        }
    }
    if !plan.overlays.mounts.is_empty() {
        plan.overlays.filter =
            syscalls::compile(&syscalls::overlay::table(has_files, Arch::NATIVE));
    }
    Ok(())
}

pub(super) fn overlay_of(layers: &Layers) -> Overlay {
    Overlay {
        lower: layers.original.clone().into(),
        upper: layers.upper().into(),
        work: layers.work().into(),
        merged: layers.merged().into(),
    }
}

/// A volatile overlay leaves a mark there, which would make the next mount fail.
pub(super) fn clear_work_directory(layers: &Layers) -> io::Result<()> {
    let work = layers.work().join("work");
    // Overlayfs makes its directories with mode 0.
    for path in ["", "incompat", "incompat/volatile"] {
        let _ = fs::set_permissions(work.join(path), Permissions::from_mode(0o700));
    }
    match fs::remove_dir_all(work) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// An overlaid path gets the access of the nearest node above it.
fn add_node(nodes: &mut Vec<Node>, path: &Path, found: &Metadata) {
    let Some(above) = nodes.iter().rposition(|node| path.starts_with(&node.path)) else { return };
    if let Kind::Bind(host) = nodes[above].kind
        && nodes[above].path != path
    {
        let host = Bind { stamp: found.into(), directory: found.is_dir(), pinned: false, ..host };
        let node = Node { path: path.into(), kind: Kind::Bind(host), create: false, source: None };
        nodes.insert(above + 1, node);
    }
}

fn redirect(node: &mut Node, layers: &Layers, has_overlay: bool) -> Result<(), Error> {
    let (Kind::Bind(host), Ok(path)) = (&mut node.kind, node.path.strip_prefix(&layers.original))
    else {
        return Ok(());
    };
    let (own, is_overlaid) = (layers.locate(path), layers.is_overlaid(path));
    let is_read_only_file = !host.write && !host.directory;
    // The original keeps its stamp, and it is the original whose digest was checked for a pin.
    if is_overlaid && is_read_only_file && (host.pinned || own.symlink_metadata().is_err()) {
        return Ok(());
    }
    host.stamp = (&metadata(layers, path)?).into();
    let source = if !has_overlay || is_read_only_file {
        own
    } else if is_overlaid {
        layers.merged().join(path)
    } else {
        layers.merged().join(COPY).iter().chain(path).collect()
    };
    node.source = Some(source.into());
    Ok(())
}

/// Of the file that the workspace has at `path`. An earlier command may have put a link on the way,
/// which a container engine would follow, so that is an error.
fn metadata(layers: &Layers, path: &Path) -> Result<Metadata, Error> {
    let mut file = layers.locate(path);
    if layers.is_overlaid(path) && file.symlink_metadata().is_err() {
        file = layers.original.join(path);
    }
    if file.canonicalize().map_err(at(&file))? != file {
        return Err(at(&file)(nix::Error::ELOOP.into()));
    }
    file.metadata().map_err(at(&file))
}
