//! The mount view: an empty root that contains the Plan's nodes and nothing else.
//! Runs in init, which has every capability in the new user namespace.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, fchdir, ftruncate, pivot_root, symlinkat, unlinkat};

use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::overlay::Mounted;
use crate::plan::{Bind, Execute, Kind, Mask, Node, Plan, SEARCH_ONLY, Stamp};
use crate::{hooks, sys};

const INERT: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
const MASK: &str = ".mask";
const COVER: &str = ".cover";
const HELD: &str = ".held";

/// The mounts that nearly every Plan has. Init makes them while it waits for the Plan.
pub(super) struct Parts {
    mask: OwnedFd,
    proc: Option<nix::Result<OwnedFd>>,
    terminals: Option<nix::Result<OwnedFd>>,
}

impl Parts {
    pub fn new(root: &OwnedFd) -> Result<Self, Error> {
        // `hidepid` hides init, whose command line is the caller's.
        let proc = sys::new_mount(c"proc", &[(c"hidepid", "ptraceable")], INERT);
        let options = [(c"ptmxmode", "666"), (c"mode", "600"), (c"max", "256")];
        let terminals = sys::new_mount(c"devpts", &options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
        let mask = create_mask(root, Path::new(MASK)).during(Layer::Mounts, "making a mask")?;
        Ok(Self { mask, proc: Some(proc), terminals: Some(terminals) })
    }
}

/// An empty root. Stacked on the old one it hides nothing: absolute paths still start beneath it.
pub(super) fn create_empty() -> Result<OwnedFd, Error> {
    // What the host mounts later must not appear inside, where nothing would make it read-only.
    mount::<str, _, str, str>(None, "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
        .during(Layer::Capabilities, "making the mounts private")?;
    let root = tmpfs("755", INERT).during(Layer::Capabilities, "creating the new root")?;
    // Only an attached mount can take submounts, or become the root.
    sys::attach_mount(&root, AT_FDCWD, Path::new("/"))
        .during(Layer::Capabilities, "mounting the new root")?;
    Ok(root)
}

/// Places the nodes, and grants each in `rules` by the very descriptor that was mounted.
pub(super) fn fill(
    root: &OwnedFd,
    mut parts: Parts,
    plan: &Plan,
    overlays: &Mounted,
    rules: &mut Rules,
) -> Result<(), Error> {
    if hooks::without("mounts") {
        return grant_in_place(plan, rules);
    }
    if plan.lists_root {
        rules.grant_listing(root).during(Layer::Landlock, "granting /")?;
    }
    let mut to_seal = Vec::new();
    for node in &plan.nodes {
        let layer =
            if matches!(node.kind, Kind::Proc { .. }) { Layer::Proc } else { Layer::Mounts };
        if let Some(placed) =
            place(plan, root, &mut parts, overlays, node).on(layer, "mounting", &node.path)?
        {
            rules.grant(&placed, &node.kind).on(Layer::Landlock, "granting", &node.path)?;
            if matches!(node.kind, Kind::ParentMount | Kind::Scripts(_)) {
                to_seal.push(placed);
            }
        } else if node.kind == Kind::Directory && !plan.lists_root {
            rules.grant_listing(open(root, &node.path)?).on(
                Layer::Landlock,
                "granting",
                &node.path,
            )?;
        }
    }
    drop(parts);
    unlinkat(root, MASK, UnlinkatFlags::NoRemoveDir).during(Layer::Mounts, "unlinking the mask")?;
    prevent_renames(root, &plan.held, overlays)?;
    for mount in to_seal.iter().chain([root]) {
        sys::restrict_mount(mount, MOUNT_ATTR_RDONLY, false)
            .during(Layer::Mounts, "sealing the root")?;
    }
    // Views come last, so that each copies mounts that are complete and sealed.
    for node in &plan.nodes {
        if let Kind::View { of, .. } = &node.kind {
            let (source, target) = (open(root, of)?, open(root, &node.path)?);
            let copy = sys::clone_mount(source).on(Layer::Mounts, "copying", of)?;
            sys::attach_mount(&copy, target, Path::new("")).on(
                Layer::Mounts,
                "mounting",
                &node.path,
            )?;
        }
    }
    Ok(())
}

/// A directory that is a mount point anywhere in the namespace cannot be renamed. Mounting it in
/// place would also stop renames into it, so these are stacked out of sight, each on the last.
fn prevent_renames(root: &OwnedFd, directories: &[Node], overlays: &Mounted) -> Result<(), Error> {
    if directories.is_empty() {
        return Ok(());
    }
    mkdirat(root, HELD, Mode::empty()).on(Layer::Mounts, "creating", HELD.as_ref())?;
    let mut top = open(root, HELD.as_ref())?;
    for node @ Node { path, kind, .. } in directories {
        let Kind::Bind(host) = kind else {
            return Err(Errno::EINVAL).on(Layer::Mounts, "keeping in place", path);
        };
        let mount =
            overlays.bind(node.on_host(), host).on(Layer::Mounts, "keeping in place", path)?;
        sys::attach_mount(&mount, top, Path::new("")).on(Layer::Mounts, "stacking", path)?;
        top = mount;
    }
    // An empty file system on top keeps the command out of the last directory.
    let cover = tmpfs("555", INERT | MOUNT_ATTR_RDONLY).on(
        Layer::Mounts,
        "making a cover for",
        HELD.as_ref(),
    )?;
    sys::attach_mount(&cover, top, Path::new("")).on(Layer::Mounts, "covering", HELD.as_ref())
}

/// Opens a directory of the new root, before that is entered.
pub(super) fn open(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Error> {
    locate(root, path.strip_prefix("/").unwrap_or(path)).on(Layer::Mounts, "opening", path)
}

/// Makes `root` the root of the mount namespace, and removes the host's mounts from the namespace.
pub(super) fn enter(root: OwnedFd) -> Result<(), Error> {
    if hooks::without("mounts") {
        return Ok(());
    }
    fchdir(&root).during(Layer::Mounts, "entering the new root")?;
    // With "." for both arguments, the old root is stacked on top of the new one, so the new root
    // needs no directory to receive it. See the notes in pivot_root(2).
    pivot_root(".", ".").during(Layer::Mounts, "pivoting to the new root")?;
    // This unmounts the top of that stack, which is the old root, with every mount beneath it.
    umount2(".", MntFlags::MNT_DETACH).during(Layer::Mounts, "detaching the host's root")
}

fn place(
    plan: &Plan,
    root: &OwnedFd,
    parts: &mut Parts,
    overlays: &Mounted,
    node: &Node,
) -> nix::Result<Option<OwnedFd>> {
    let path = node.path.strip_prefix("/").map_err(|_| Errno::EINVAL)?;
    let (mount, directory) = match &node.kind {
        Kind::Directory => return mkdirat(root, path, mode(0o755)).and(Ok(None)),
        Kind::Parent => return mkdirat(root, path, mode(SEARCH_ONLY)).and(Ok(None)),
        Kind::Unlisted(bits) => return mkdirat(root, path, mode(*bits)).and(Ok(None)),
        Kind::View { directory, .. } => {
            return create_mount_point(root, path, *directory).and(Ok(None));
        }
        Kind::Ungranted(Mask::Directory) => return mkdirat(root, path, mode(0)).and(Ok(None)),
        Kind::Ungranted(Mask::File) => return create_mask(root, path).and(Ok(None)),
        Kind::Link(target) => return symlinkat(target, root, path).and(Ok(None)),
        Kind::File(contents) if node.create => {
            return create(root, path, 0o644, contents).map(Some);
        }
        Kind::Bind(host) => (overlays.bind(node.on_host(), host)?, host.directory),
        Kind::Tmpfs { execute } => (private(plan.limits.private_bytes, *execute)?, true),
        Kind::ParentMount => (tmpfs(&format!("{SEARCH_ONLY:o}"), INERT)?, true),
        Kind::Scripts(scripts) => {
            let mount = tmpfs("755", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)?;
            for (name, text) in scripts {
                create(&mount, Path::new(name), 0o755, text)?;
            }
            (mount, true)
        }
        Kind::Cgroup => (sys::new_mount(c"cgroup2", &[], INERT | MOUNT_ATTR_RDONLY)?, true),
        Kind::Proc { writable } => {
            let proc = parts.proc.take().unwrap_or(Err(Errno::EEXIST))?;
            if !writable {
                sys::restrict_mount(&proc, MOUNT_ATTR_RDONLY, false)?;
            }
            (proc, true)
        }
        Kind::Devpts => (parts.terminals.take().unwrap_or(Err(Errno::EEXIST))?, true),
        Kind::Mask(Mask::Directory) => (tmpfs("0", INERT | MOUNT_ATTR_RDONLY)?, true),
        Kind::Mask(Mask::File) => (read_only(&parts.mask)?, false),
        Kind::File(contents) => {
            (read_only(create(root, Path::new(COVER), 0o644, contents)?)?, false)
        }
    };
    if node.create {
        create_mount_point(root, path, directory)?;
        sys::attach_mount(&mount, root, path)?;
    } else {
        sys::attach_mount(&mount, locate(root, path)?, Path::new(""))?;
    }
    if matches!(node.kind, Kind::File(_)) {
        unlinkat(root, COVER, UnlinkatFlags::NoRemoveDir)?;
    }
    Ok(Some(mount))
}

/// The way to `path` is all ours and brand new, so it contains no link.
fn create_mount_point(root: &OwnedFd, path: &Path, directory: bool) -> nix::Result<()> {
    match directory {
        true => mkdirat(root, path, mode(0o755)),
        false => mknodat(root, path, SFlag::S_IFREG, Mode::empty(), 0),
    }
}

/// Opens the very file that the Plan was made from, and fails with ESTALE if it has been replaced.
pub(super) fn identify(path: &Path, host: &Bind) -> nix::Result<File> {
    let source = File::from(locate(AT_FDCWD, path)?);
    let found = Stamp::from(&source.metadata().errno()?);
    if found.id != host.stamp.id || host.pinned && found != host.stamp {
        return Err(Errno::ESTALE);
    }
    Ok(source)
}

/// Makes a detached bind mount of the host's file at `path`.
pub(super) fn bind(path: &Path, host: &Bind) -> nix::Result<OwnedFd> {
    bind_file(identify(path, host)?, host)
}

pub(super) fn bind_file(source: impl AsFd, host: &Bind) -> nix::Result<OwnedFd> {
    // A device can be written through a read-only mount, which keeps its owner from `chmod`.
    let attributes = MOUNT_ATTR_NOSUID
        | unless(host.write && !host.devices, MOUNT_ATTR_RDONLY)
        | unless(host.devices, MOUNT_ATTR_NODEV)
        | unless(host.execute != Execute::No, MOUNT_ATTR_NOEXEC);
    let mount = sys::clone_mount(source)?;
    sys::restrict_mount(&mount, attributes, true)?;
    Ok(mount)
}

fn private(bytes: u64, execute: bool) -> nix::Result<OwnedFd> {
    // Empty files take kernel memory too, so their number is bounded with the size.
    let (size, inodes) = (bytes.to_string(), (bytes / 1024 + 4096).to_string());
    let options = [(c"mode", "700"), (c"size", &*size), (c"nr_inodes", &*inodes)];
    let attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | unless(execute, MOUNT_ATTR_NOEXEC);
    sys::new_mount(c"tmpfs", &options, attributes)
}

fn read_only(source: impl AsFd) -> nix::Result<OwnedFd> {
    let mount = sys::clone_mount(source)?;
    sys::restrict_mount(&mount, INERT | MOUNT_ATTR_RDONLY, false)?;
    Ok(mount)
}

fn tmpfs(mode: &str, attributes: u64) -> nix::Result<OwnedFd> {
    sys::new_mount(c"tmpfs", &[(c"mode", mode)], attributes)
}

/// Makes a file of the sandbox's own.
pub(super) fn create(
    root: impl AsFd,
    path: &Path,
    bits: u32,
    contents: &[u8],
) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(root, path, flags, mode(bits))?);
    file.write_all(contents).errno()?;
    Ok(file.into())
}

/// Makes a file that cannot be opened. Its size is not 0, because archivers store an empty file
/// without opening it.
fn create_mask(root: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    let file = create(root, path, 0, b"")?;
    ftruncate(&file, 1)?;
    Ok(file)
}

fn mode(bits: u32) -> Mode {
    Mode::from_bits_truncate(bits)
}

/// The Plan's paths lead through no link, so one that has appeared since is an error.
pub(super) fn locate(start: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    openat2(start, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

fn unless(granted: bool, attribute: u64) -> u64 {
    if granted { 0 } else { attribute }
}

/// For test builds: the grants in Landlock alone, on the host's own tree.
fn grant_in_place(plan: &Plan, rules: &mut Rules) -> Result<(), Error> {
    plan.nodes.iter().filter(|node| matches!(node.kind, Kind::Bind(_))).try_for_each(|node| {
        let granted = locate(AT_FDCWD, &node.path).and_then(|place| rules.grant(place, &node.kind));
        granted.on(Layer::Landlock, "granting", &node.path)
    })
}
