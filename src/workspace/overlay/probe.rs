//! Finds out whether a directory can be overlaid, by mounting the overlay in a child process.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{UnlinkatFlags, getegid, geteuid, getpid, unlinkat};

use super::{nodes, rebuild};
use crate::workspace::layers::{COPY, Layers, STAGING};
use launcher::plan::Instruction;
use launcher::{hooks, sys};

/// The hidden subcommand that runs `probe`.
pub const PROBE: &str = "__overlay-probe";

/// The upper and work directories must be empty, and are so afterwards.
pub fn is_available(layers: &Layers) -> bool {
    let is_taken = |name| layers.original.join(name).symlink_metadata().is_ok();
    if hooks::without("overlay")
        || [COPY, STAGING].into_iter().any(is_taken)
        || !is_all_ours(layers)
        || !can_read_arguments()
        || fs::create_dir_all(layers.merged()).is_err()
    {
        return false;
    }
    // If our caller left SIGCHLD ignored, the kernel would discard the exit status.
    sys::reset_signal(libc::SIGCHLD);
    let status = Command::new("/proc/self/exe")
        .arg(PROBE)
        .args([&layers.original, &layers.directory])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    let cleared = nodes::clear_work_directory(layers);
    status.is_ok_and(|status| status.success()) && cleared.is_ok()
}

/// Overlayfs cannot copy up a file whose owner or group the sandbox's user namespace does not map.
fn is_all_ours(layers: &Layers) -> bool {
    let ours = (geteuid().as_raw(), getegid().as_raw());
    layers.overlaid.iter().flat_map(|path| Path::new(path).ancestors()).all(|path| {
        let found = layers.original.join(path).symlink_metadata();
        found.is_ok_and(|found| (found.uid(), found.gid()) == ours)
    })
}

/// The handler reads a call's paths from the command's memory.
fn can_read_arguments() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let source = [RemoteIoVec { base: PROBE.as_ptr() as usize, len: 1 }];
    scope.trim() != "3"
        && process_vm_readv(getpid(), &mut [IoSliceMut::new(&mut [0])], &source) == Ok(1)
}

/// The arguments are the original and the directory of its layers. Returns the exit status.
pub fn probe(mut args: impl Iterator<Item = OsString>) -> u8 {
    let Some((original, directory)) = args.next().zip(args.next()) else { return 1 };
    let (original, directory) = (original.into(), directory.into());
    try_overlay(&Layers { original, directory, overlaid: Default::default() }).is_err().into()
}

fn try_overlay(layers: &Layers) -> io::Result<()> {
    let ids = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    launcher::map_user(ids).map_err(io::Error::other)?;
    // A chain of filters can have only one listener.
    let (code, operand) = (libc::BPF_RET as u16, libc::SECCOMP_RET_ALLOW);
    sys::install_asking_filter(&[Instruction { code, if_true: 0, if_false: 0, operand }])?;

    // Overlayfs mounts with only a warning where it lacks extended attributes or whiteouts.
    let scratch = layers.work().join("work");
    fs::create_dir(&scratch)?;
    rebuild::make_opaque(&scratch)?;
    let (old, new) = (scratch.join("old"), scratch.join("new"));
    fs::write(&old, "")?;
    renameat2(AT_FDCWD, &old, AT_FDCWD, &new, RenameFlags::RENAME_WHITEOUT)?;
    fs::remove_dir_all(&scratch)?;

    // It is read-only if it cannot use the work directory.
    let top = launcher::mount_overlay(&nodes::overlay_of(layers))?;
    mkdirat(&top, STAGING, Mode::S_IRWXU)?;
    Ok(unlinkat(&top, STAGING, UnlinkatFlags::RemoveDir)?)
}
