//! Init's part in `--keep-fd`: it puts stand-ins in the place of the descriptors that are relayed,
//! and guards the metadata of the host's files that the command inherits unchanged.
//!
//! This runs after init has dropped its capabilities.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::message::{Channel, Message};
use super::seccomp_notify::NotifyHandler;
use crate::plan::{Handover, Plan};
use crate::sys;

/// Runs in the sandbox's network namespace, so that a socket pair belongs to that.
pub(super) fn replace(plan: &Plan, stdio: [BorrowedFd; 3], channel: &Channel) -> io::Result<()> {
    for &(fd, handover) in &plan.keep_fds.handovers {
        let (commands, supervisors): (OwnedFd, OwnedFd) = match handover {
            Handover::Inherit => continue,
            Handover::Duplicate(stream @ 0..=2) => {
                sys::replace_inherited(fd, stdio[stream as usize])?;
                continue;
            }
            Handover::Duplicate(earlier) => {
                sys::replace_inherited(fd, sys::inherited(earlier)?)?;
                continue;
            }
            Handover::RelayInput => io::pipe().map(|(read, write)| (read.into(), write.into()))?,
            Handover::RelayOutput => io::pipe().map(|(read, write)| (write.into(), read.into()))?,
            Handover::RelaySocket => UnixStream::pair().map(|(a, b)| (a.into(), b.into()))?,
        };
        let flags = OFlag::from_bits_truncate(fcntl(sys::inherited(fd)?, FcntlArg::F_GETFL)?);
        fcntl(&commands, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
        sys::replace_inherited(fd, &commands)?;
        let ends = [supervisors.as_raw_fd(), commands.as_raw_fd()];
        channel.send_with(Message::Kept(fd, handover), &ends);
    }
    Ok(())
}

/// Starts the thread that answers the metadata filter, whose listener is to be sent to the socket
/// that this returns. A kept file is on a mount of the host's, which is not read-only, so the
/// thread changes modes, owners and times only on the sandbox's own mounts.
pub(super) fn guard_metadata(plan: &Plan) -> io::Result<UnixStream> {
    let table = fs::read("/proc/self/mountinfo")?;
    let own_mounts: HashSet<u64> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| line.split(' ').next()?.parse().ok())
        .collect();
    let is_writable = Box::new(move |file: &OwnedFd, _: &Path| {
        sys::mount_id(file).is_ok_and(|mount| own_mounts.contains(&mount))
    });
    let handler =
        NotifyHandler { is_writable, endpoints: Vec::new(), file_bytes: plan.limits.file_bytes };
    let (ours, commands) = UnixStream::pair()?;
    std::thread::Builder::new().spawn(move || {
        let passed = sys::receive(&ours, &mut [0]).map(|(_, passed)| passed).unwrap_or_default();
        passed.iter().for_each(|listener| handler.serve(listener));
    })?;
    Ok(commands)
}
