//! The processes beneath a subreaper, for want of a pid namespace.
//!
//! The supervisor runs this with the privileges of the user, and init with no capability.

use std::{fs, io};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpid, getsid};

use crate::sys;

pub fn children(parent: Pid) -> io::Result<Vec<Pid>> {
    let mut all = Vec::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task"))? {
        let path = thread?.path();
        let list = fs::read_to_string(path.join("children"))
            .or_else(|error| if path.exists() { Err(error) } else { Ok(String::new()) })?;
        all.extend(list.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid::from_raw)));
    }
    Ok(all)
}

/// `task` is a process or a thread.
pub(super) fn has(mut task: Pid) -> bool {
    // The name, in brackets, can contain anything.
    let parent = |task: Pid| {
        let line = fs::read(format!("/proc/{task}/stat")).ok()?;
        let fields = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        fields.split(' ').nth(2)?.parse().ok().map(Pid::from_raw)
    };
    while let Some(above) = parent(task) {
        if above == getpid() {
            return true;
        }
        task = above;
    }
    false
}

/// A group stays within a session, so if one member is ours, all are.
pub(super) fn has_group(group: Pid) -> bool {
    let mut waiting = children(getpid()).unwrap_or_default();
    while let Some(next) = waiting.pop().filter(|_| group != getpid()) {
        if getpgid(Some(next)) == Ok(group) {
            return true;
        }
        waiting.extend(children(next).unwrap_or_default());
    }
    false
}

/// Kills and reaps until no child is left that `is_wanted`. A child keeps its pid until we reap it,
/// so no other process can be hit, and its group goes with it, so that forking is no escape.
pub fn kill_all(is_wanted: impl Fn(Pid) -> bool) {
    loop {
        let mut found = children(getpid()).unwrap_or_default();
        found.retain(|&child| is_wanted(child));
        if found.is_empty() {
            return;
        }
        for &child in &found {
            let _ = kill(child, Signal::SIGKILL);
            let _ = getpgid(Some(child))
                .map(|group| (Ok(group) != getpgid(None)).then(|| killpg(group, Signal::SIGKILL)));
        }
        found.iter().for_each(|child| _ = sys::wait(child.as_raw(), 0));
    }
}

/// Whether the process is outside the caller's session, as every process of a sandbox is.
pub fn is_apart(child: Pid) -> bool {
    getsid(Some(child)) != getsid(None)
}
