//! Why a launch failed.

use std::io;
use std::path::Path;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{step} failed: {}", self.cause().desc())]
pub struct Error {
    pub layer: Layer,
    pub step: String,
    errno: i32,
}

impl Error {
    pub fn cause(&self) -> Errno {
        Errno::from_raw(self.errno)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    Process,
    Namespaces,
    /// Using the capabilities that a new user namespace should come with.
    Capabilities,
    Proc,
    Mounts,
    Landlock,
    Seccomp,
    Limits,
    Cgroup,
    /// The private directories of `--isolation landlock`.
    Scratch,
    Streams,
    Egress,
    Execute,
}

pub(super) trait Context<T>: Sized {
    fn errno(self) -> nix::Result<T>;

    fn during(self, layer: Layer, step: &str) -> Result<T, Error> {
        self.errno().map_err(|cause| Error { layer, step: step.into(), errno: cause as i32 })
    }

    fn on(self, layer: Layer, step: &str, path: &Path) -> Result<T, Error> {
        let step = || format!("{step} {}", path.display());
        self.errno().map_err(|cause| Error { layer, step: step(), errno: cause as i32 })
    }
}

impl<T> Context<T> for nix::Result<T> {
    fn errno(self) -> Self {
        self
    }
}

impl<T> Context<T> for io::Result<T> {
    fn errno(self) -> nix::Result<T> {
        self.map_err(|error| error.try_into().unwrap_or(Errno::EIO))
    }
}

impl<T> Context<T> for rustix::io::Result<T> {
    fn errno(self) -> nix::Result<T> {
        self.map_err(|error| Errno::from_raw(error.raw_os_error()))
    }
}

/// An error as people should read it, without the number that `std` appends.
pub fn describe(error: &io::Error) -> String {
    error
        .raw_os_error()
        .map_or_else(|| error.to_string(), |code| nix::Error::from_raw(code).desc().into())
}
