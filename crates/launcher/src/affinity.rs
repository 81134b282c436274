//! Spreads set-up over two cores. Left alone, the scheduler queues each new or woken task behind the
//! one that made it. All this is for speed only, and is undone before the command starts.
//!
//! The supervisor moves init, and init's child restores the caller's CPU set. Neither needs a privilege.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The cores that the caller allows.
#[derive(Clone, Copy)]
pub(super) struct Affinity(Option<CpuSet>);

impl Affinity {
    pub fn current() -> Self {
        Self(sched_getaffinity(THIS_THREAD).ok())
    }

    /// Moves `task` off the caller's core, for when the caller has work of its own.
    pub fn send_away(self, task: Pid) {
        if let Some(mut others) = self.0 {
            let _ = sched_getcpu()
                .and_then(|ours| others.unset(ours))
                .and_then(|()| sched_setaffinity(task, &others));
        }
    }

    /// Moves `task` to the caller's core, for when the caller is about to sleep.
    pub fn bring_here(self, task: Pid) {
        if let Some(mut only) = self.0.and(Some(CpuSet::new())) {
            let _ = sched_getcpu()
                .and_then(|ours| only.set(ours))
                .and_then(|()| sched_setaffinity(task, &only));
        }
    }

    pub fn restore(self) -> nix::Result<()> {
        self.0.map_or(Ok(()), |all| sched_setaffinity(THIS_THREAD, &all))
    }
}
