//! The sandbox's mounts of one overlay, and the mounts on them, from /proc/PID/mountinfo.
//! Paths "in the overlay" start at its top.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::{Overlay, errno};
use crate::workspace::layers::COPY;

pub struct Mount {
    parent: u64,
    device: u64,
    /// The directory of its file system that it shows.
    root: PathBuf,
    /// In the sandbox.
    point: PathBuf,
    /// Such as "rw,nosuid,nodev".
    pub options: Vec<u8>,
}

pub struct MountTable {
    mounts: HashMap<u64, Mount>,
    /// The overlaid paths that are still mounted in the copy, with the access of what is above them.
    pub overlaid: Vec<PathBuf>,
    /// The paths in the overlay under any other mount: masks, other grants and held directories.
    pub protected: Vec<PathBuf>,
}

impl MountTable {
    /// `root` is the sandbox's root mount. A thread that has left it, by `chroot` or for another
    /// namespace, would not list every mount, so that is an error.
    pub fn read(thread: i32, root: u64, overlay: &Overlay) -> nix::Result<Self> {
        let text = fs::read(format!("/proc/{thread}/mountinfo")).map_err(errno)?;
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let mounts: HashMap<_, _> = lines.map(parse).collect::<Option<_>>().ok_or(Errno::EIO)?;
        if !mounts.contains_key(&root) {
            return Err(Errno::EXDEV);
        }
        let (mut overlaid, mut protected) = (Vec::new(), Vec::new());
        for mount in mounts.values() {
            let parent = mounts.get(&mount.parent).filter(|parent| parent.device == overlay.device);
            let Some(parent) = parent else { continue };
            let covered = parent.path_in_file_system(&mount.point)?;
            let is_overlaid = mount.device == overlay.device
                && mount.options == parent.options
                && covered.strip_prefix(COPY) == Ok(&mount.root)
                && overlay.layers.overlaid.contains(mount.root.as_os_str());
            if is_overlaid {
                overlaid.push(mount.root.clone());
            } else {
                protected.push(covered);
            }
        }
        // A path is listed once for each view of the repository.
        overlaid.sort();
        overlaid.dedup();
        Ok(Self { mounts, overlaid, protected })
    }

    pub fn writable(&self, id: u64) -> nix::Result<&Mount> {
        self.mounts.get(&id).filter(|mount| mount.options.starts_with(b"rw")).ok_or(Errno::EROFS)
    }
}

impl Mount {
    /// `path` is in the sandbox, on this mount.
    pub fn path_in_file_system(&self, path: &Path) -> nix::Result<PathBuf> {
        let beneath = path.strip_prefix(&self.point).or(Err(Errno::EXDEV))?;
        Ok(self.root.iter().chain(beneath).collect())
    }
}

fn parse(line: &[u8]) -> Option<(u64, Mount)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (id, parent) = (text()?.parse().ok()?, text()?.parse().ok()?);
    let (major, minor) = text()?.split_once(':')?;
    let device = libc::makedev(major.parse().ok()?, minor.parse().ok()?);
    let root = fields.next()?;
    let root = unescape(root.strip_prefix(b"/").unwrap_or(root))?;
    let (point, options) = (unescape(fields.next()?)?, fields.next()?.into());
    Some((id, Mount { parent, device, root, point, options }))
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}
