//! A cgroup of the run's own, which limits all its processes together.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{Pid, getpid};

use super::error::{Context, Error, Layer};
use crate::plan;
use crate::process_tree;

const PREFIX: &str = "safe-cli-run-";
const PERIOD_MICROSECONDS: f64 = 100_000.0;

pub(super) struct Cgroup {
    path: PathBuf,
    /// A cgroup that nobody has locked was left by a supervisor that was killed.
    _lock: Flock<File>,
}

impl Cgroup {
    /// Makes the cgroup and moves init into it. `tasks` is the number of init's own threads.
    pub fn enclose(wanted: &plan::Cgroup, init: Pid, tasks: u64) -> Result<Self, Error> {
        let base = Path::new(&wanted.base);
        let set = |directory: &Path, name: &str, value: &str| {
            let path = directory.join(name);
            fs::write(&path, value).on(Layer::Cgroup, "writing", &path)
        };
        // A cgroup with a process of its own cannot limit its children.
        if wanted.is_own {
            let aside = base.join("safe-cli-supervisor");
            fs::create_dir_all(&aside).on(Layer::Cgroup, "creating", &aside)?;
            let ours = process_tree::children(getpid()).unwrap_or_default();
            ours.iter()
                .chain(&[getpid(), init])
                .try_for_each(|pid| set(&aside, "cgroup.procs", &pid.to_string()))?;
        }
        wanted
            .controllers()
            .try_for_each(|name| set(base, "cgroup.subtree_control", &format!("+{name}")))?;
        sweep(base);

        let made =
            tempfile::Builder::new().prefix(PREFIX).tempdir_in(base).map(tempfile::TempDir::keep);
        let path = made.on(Layer::Cgroup, "creating a cgroup in", base)?;
        let own = Self { _lock: lock(&path).on(Layer::Cgroup, "locking", &path)?, path };
        if let Some(bytes) = wanted.memory_bytes {
            set(&own.path, "memory.max", &bytes.to_string())?;
            set(&own.path, "memory.oom.group", "1")?;
            // A kernel that does not count swap lacks the file, and the limit is enforced if there is none.
            if own.path.join("memory.swap.max").exists()
                || fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1)
            {
                set(&own.path, "memory.swap.max", "0")?;
            }
        }
        wanted.processes.map_or(Ok(()), |count| {
            set(&own.path, "pids.max", &count.saturating_add(tasks).min(1 << 22).to_string())
        })?;
        wanted.cpus.map_or(Ok(()), |cpus| {
            set(
                &own.path,
                "cpu.max",
                &format!("{:.0} {PERIOD_MICROSECONDS}", cpus * PERIOD_MICROSECONDS),
            )
        })?;
        set(&own.path, "cgroup.procs", &init.to_string())?;
        Ok(own)
    }

    /// Whether the kernel has counted this event.
    pub fn has_seen(&self, file: &str, event: &str) -> bool {
        let counts = fs::read_to_string(self.path.join(file)).unwrap_or_default();
        counts
            .lines()
            .filter_map(|line| line.split_once(' '))
            .any(|(name, count)| name == event && count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

fn lock(path: &Path) -> nix::Result<Flock<File>> {
    Flock::lock(File::open(path).errno()?, FlockArg::LockExclusiveNonblock)
        .map_err(|(_, error)| error)
}

/// Removes abandoned cgroups. The kernel removes only empty ones, and a new one may not be locked yet.
fn sweep(base: &Path) {
    for entry in fs::read_dir(base).into_iter().flatten().flatten() {
        let is_old = || {
            entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > Duration::from_secs(10)))
        };
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && is_old()
            && lock(&entry.path()).is_ok()
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
