//! A workspace's overlay file systems, which init mounts before it places the nodes.
//!
//! This runs in init, which still has every capability in its user namespace.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::fcntl::AT_FDCWD;
use nix::mount::{MsFlags, mount};

use super::error::{Context, Error, Layer};
use super::root::{self, locate};
use crate::plan::{Bind, Overlay, Overlays};

/// Each overlay's mount point and top directory.
pub(super) struct Mounted<'a>(Vec<(&'a Path, OwnedFd)>);

impl<'a> Mounted<'a> {
    pub fn new(overlays: &'a Overlays) -> Result<Self, Error> {
        let mounted = overlays.mounts.iter().map(|overlay| {
            let top = mount_overlay(overlay);
            let top = top.on(Layer::Mounts, "overlaying", overlay.lower.as_ref())?;
            Ok((overlay.merged.as_ref(), top))
        });
        mounted.collect::<Result<_, _>>().map(Self)
    }

    /// A detached mount of `path`, which is in an overlay or on the host.
    pub fn bind(&self, path: &Path, host: &Bind) -> nix::Result<OwnedFd> {
        for (merged, top) in &self.0 {
            if let Ok(beneath) = path.strip_prefix(merged) {
                return root::bind_file(locate(top, beneath)?, host);
            }
        }
        root::bind(path, host)
    }

    /// The supervisor's descriptors: each overlay's top, the sandbox's root, and one end of a socket
    /// pair. The filter's listener is to be sent through the other end.
    pub fn hand_over(self, root: &OwnedFd) -> io::Result<(Vec<OwnedFd>, Option<UnixStream>)> {
        if self.0.is_empty() {
            return Ok((Vec::new(), None));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let tops = self.0.into_iter().map(|(_, top)| top);
        Ok((tops.chain([root.try_clone()?, theirs.into()]).collect(), Some(ours)))
    }
}

/// Returns the overlay's top directory, to which no path leads.
pub fn mount_overlay(overlay: &Overlay) -> nix::Result<OwnedFd> {
    let open = |path: &OsString| locate(AT_FDCWD, path.as_ref());
    let layers = [open(&overlay.lower)?, open(&overlay.upper)?, open(&overlay.work)?];
    // Descriptors need no escaping. Without `volatile`, unmounting would sync the upper file system.
    let [lower, upper, work] =
        layers.each_ref().map(|fd| format!("/proc/self/fd/{}", fd.as_raw_fd()));
    let options = format!(
        "lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile,xino=off,index=off"
    );
    let merged = &*overlay.merged;
    mount(Some("overlay"), merged, Some("overlay"), MsFlags::empty(), Some(&*options))?;
    let top = open(&overlay.merged)?;
    // The top shows the original without masks, and a grant of a directory above would include it.
    mount(Some("tmpfs"), merged, Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=555"))?;
    Ok(top)
}
