//! A Plan's tree, in the terms that an engine has.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::Error;
use launcher::plan::{Execute, Kind, Mask, Node, Plan, SEARCH_ONLY};

pub const PROGRAM: &str = "/.safe-cli/init";
pub const CONTROL_SOCKET: &str = "/.safe-cli/control";
/// Every engine has these.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

#[derive(Default)]
pub struct Layout {
    /// The whole root image: each directory, and each link with its target.
    pub skeleton: Vec<(PathBuf, Option<PathBuf>)>,
    pub flags: Vec<String>,
}

/// What is beneath a mount.
enum Beneath {
    Host,
    Private,
    /// This directory of ours on the host.
    Made(PathBuf),
}

impl Layout {
    pub fn new(plan: &Plan, scratch: &Path, control_socket: &Path) -> Result<Self, Error> {
        let beyond = |what: &str, path: &Path| {
            Error(format!(
                "a container engine cannot hold {what}, as at {}; use the OS tier",
                path.display()
            ))
        };
        if let Some(cgroup) = &plan.cgroup {
            return Err(beyond("a limit in a cgroup of ours", cgroup.base.as_ref()));
        }
        let mut layout = Self::default();
        // Each mount so far, with the directory on the host in which we make what is beneath it.
        let mut mounts: Vec<(&Path, Beneath)> = Vec::new();
        let mut modes = Vec::new();
        for (index, node @ Node { path, kind, create, .. }) in plan.nodes.iter().enumerate() {
            let above = mounts.iter().rev().find(|(mount, _)| *create && path.starts_with(mount));
            let is_in_private = matches!(above, Some((_, Beneath::Private)));
            let made = match above {
                Some((mount, Beneath::Made(directory))) => {
                    path.strip_prefix(mount).ok().map(|rest| directory.join(rest))
                }
                _ => None,
            };
            let own = made.clone().unwrap_or_else(|| scratch.join(index.to_string()));
            let is_engines = path.starts_with("/proc")
                || *kind == Kind::Cgroup
                || path.starts_with("/dev") && !path.starts_with("/dev/shm");
            match kind {
                Kind::Bind(host)
                    if host.devices
                        && !DEVICES.iter().any(|name| *path == Path::new("/dev").join(name)) =>
                {
                    return Err(beyond("a device", path));
                }
                _ if is_engines => {}
                // Pid 1 makes these.
                Kind::Directory | Kind::Link(_) | Kind::View { .. } | Kind::File(_)
                    if is_in_private => {}
                Kind::Link(target) if made.is_some() => symlink(target, &own)?,
                Kind::Link(target) => layout.skeleton.push((path.clone(), Some(target.clone()))),
                Kind::Directory | Kind::Parent | Kind::Unlisted(_)
                    if made.is_none() && is_in_image(path) =>
                {
                    layout.skeleton.push((path.clone(), None));
                }
                // Without a `noexec` mount, the loader could be used to start it.
                Kind::Bind(host) if host.write && host.execute == Execute::No => {
                    return Err(beyond("a writable grant under an execution limit", path));
                }
                Kind::Bind(host) => {
                    if let Some(point) = made {
                        if host.directory { fs::create_dir(point) } else { fs::write(point, "") }?;
                    }
                    layout.bind(node.on_host(), path, host.write)?;
                    mounts.push((path, Beneath::Host));
                }
                Kind::Tmpfs { execute } => {
                    made.map(fs::create_dir).transpose()?;
                    let (size, execute) =
                        (plan.limits.private_bytes, if *execute { "exec" } else { "noexec" });
                    layout.flags.push(format!(
                        "--tmpfs={}:rw,nosuid,nodev,{execute},mode=777,size={size}",
                        plain(path)?
                    ));
                    mounts.push((path, Beneath::Private));
                }
                _ => {
                    let mode = make(&own, kind)?.ok_or_else(|| beyond("this rule", path))?;
                    modes.push((own.clone(), mode));
                    if made.is_none() {
                        layout.bind(&own, path, false)?;
                        mounts.push((path, Beneath::Made(own)));
                    }
                }
            }
        }
        // Last, and the deepest first, since some modes keep us out.
        for (path, mode) in modes.into_iter().rev() {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        // A mount point cannot be renamed.
        for held in
            plan.held.iter().filter(|held| plan.nodes.iter().all(|node| node.path != held.path))
        {
            layout.bind(held.on_host(), &held.path, true)?;
        }
        layout.bind(&std::env::current_exe()?, Path::new(PROGRAM), false)?;
        layout.bind(control_socket, Path::new(CONTROL_SOCKET), true)?;
        Ok(layout)
    }

    fn bind(&mut self, from: &Path, to: &Path, write: bool) -> Result<(), Error> {
        self.flags.push(format!(
            "--mount=type=bind,src={},dst={}{}",
            plain(from)?,
            plain(to)?,
            if write { "" } else { ",readonly" }
        ));
        Ok(())
    }
}

/// The engine makes mount points of its own in these directories, so they cannot be read-only
/// mounts. They can be listed, and hold nothing of the user's.
fn is_in_image(directory: &Path) -> bool {
    ["/.safe-cli", "/etc", "/sys"].iter().any(|tree| directory.starts_with(tree))
        || ["/run", "/var"].iter().any(|top| directory == Path::new(top))
}

/// Makes a file or directory of the sandbox's own, and returns the mode that it is to have.
fn make(path: &Path, kind: &Kind) -> io::Result<Option<u32>> {
    let mode = match kind {
        Kind::Directory => fs::create_dir(path).and(Ok(0o755)),
        // In a container, Landlock lets the root be listed.
        Kind::Parent | Kind::ParentMount | Kind::Unlisted(_) => {
            fs::create_dir(path).and(Ok(SEARCH_ONLY))
        }
        Kind::Mask(Mask::Directory) | Kind::Ungranted(Mask::Directory) => {
            fs::create_dir(path).and(Ok(0))
        }
        Kind::Mask(Mask::File) | Kind::Ungranted(Mask::File) => fs::write(path, "\n").and(Ok(0)),
        Kind::File(contents) => fs::write(path, contents).and(Ok(0o644)),
        Kind::Scripts(scripts) => {
            fs::create_dir(path)?;
            for (name, text) in scripts {
                fs::write(path.join(name), text)?;
                fs::set_permissions(path.join(name), Permissions::from_mode(0o755))?;
            }
            Ok(0o755)
        }
        _ => return Ok(None),
    };
    mode.map(Some)
}

/// An engine would read any other path as further options.
fn plain(path: &Path) -> Result<&str, Error> {
    let text = path
        .to_str()
        .filter(|text| !text.contains([',', ':', '"', '=']) && !text.contains(char::is_control));
    text.ok_or_else(|| {
        Error(format!(
            "a container engine cannot take the path {}; rename it without , : \" or =",
            path.display()
        ))
    })
}
