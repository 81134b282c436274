//! A Plan's tree, in the terms that an engine has.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Error;
use crate::plan::{Execute, Kind, Mask, Node, Plan};

pub const PROGRAM: &str = "/.safe-cli/init";
pub const DOOR: &str = "/.safe-cli/door";
/// Every engine has these.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

#[derive(Default)]
pub struct Layout {
    /// The whole root image: each directory, and each link with its target.
    pub skeleton: Vec<(PathBuf, Option<PathBuf>)>,
    pub flags: Vec<String>,
}

impl Layout {
    pub fn new(plan: &Plan, scratch: &Path, door: &Path) -> Result<Self, Error> {
        let beyond = |what: &str, path: &Path| {
            Error(format!(
                "a container engine cannot hold {what}, as at {}; use the OS tier",
                path.display()
            ))
        };
        if let Some(cgroup) = &plan.cgroup {
            return Err(beyond("a limit in a cgroup of ours", cgroup.base.as_ref()));
        }
        let is_private = |node: &&Node| matches!(node.kind, Kind::Private { .. });
        let private: Vec<_> = plan.nodes.iter().filter(is_private).map(|node| &node.path).collect();
        let mut layout = Self::default();
        for (index, node @ Node { path, kind, create, .. }) in plan.nodes.iter().enumerate() {
            let own = scratch.join(index.to_string());
            let is_engines = path.starts_with("/proc")
                || path.starts_with("/dev") && !path.starts_with("/dev/shm");
            match kind {
                Kind::Host(host)
                    if host.devices
                        && !DEVICES.iter().any(|name| *path == Path::new("/dev").join(name)) =>
                {
                    return Err(beyond("a device", path));
                }
                Kind::Cgroup => {}
                _ if is_engines => {}
                // Pid 1 makes these.
                Kind::Directory | Kind::Link(_) | Kind::File(_)
                    if *create && private.iter().any(|above| path.starts_with(above)) => {}
                // The skeleton is an image that runs share, so it has no name that is not granted.
                Kind::Ungranted(_) => {}
                Kind::Directory | Kind::Parent => layout.skeleton.push((path.clone(), None)),
                Kind::Link(target) => layout.skeleton.push((path.clone(), Some(target.clone()))),
                // Without a `noexec` mount, the loader could be used to start it.
                Kind::Host(host) if host.write && host.execute == Execute::No => {
                    return Err(beyond("a writable grant under an execution limit", path));
                }
                Kind::Host(host) => layout.bind(node.on_host(), path, host.write)?,
                Kind::Private { execute } => {
                    let (size, execute) =
                        (plan.limits.private_bytes, if *execute { "exec" } else { "noexec" });
                    layout.flags.push(format!(
                        "--tmpfs={}:rw,nosuid,nodev,{execute},mode=777,size={size}",
                        plain(path)?
                    ));
                }
                Kind::File(contents) => fs::write(&own, contents)
                    .map_err(Error::from)
                    .and_then(|()| layout.bind(&own, path, false))?,
                Kind::Mask(mask) => {
                    if *mask == Mask::File { fs::write(&own, "") } else { fs::create_dir(&own) }?;
                    // An empty directory shows nothing, and one that cannot be listed cannot be removed.
                    fs::set_permissions(
                        &own,
                        Permissions::from_mode(if *mask == Mask::File { 0 } else { 0o500 }),
                    )?;
                    layout.bind(&own, path, false)?;
                }
                _ => return Err(beyond("this rule", path)),
            }
        }
        // A mount point cannot be renamed.
        for held in
            plan.held.iter().filter(|held| plan.nodes.iter().all(|node| node.path != held.path))
        {
            layout.bind(held.on_host(), &held.path, true)?;
        }
        layout.bind(&std::env::current_exe()?, Path::new(PROGRAM), false)?;
        layout.bind(door, Path::new(DOOR), true)?;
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
