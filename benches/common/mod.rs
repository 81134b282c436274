//! Commands are taken in turn within one run and compared by their medians, because absolute times
//! drift between runs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};

const ORDINARY_ID: u32 = 54321;
pub const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr \
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin \
    --proc /proc --dev /dev --tmpfs /tmp";
pub const TRUE: &str = "/usr/bin/true";

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub type Section = (&'static str, fn(&Bench));

/// Those that the command line names, or all.
pub fn chosen(groups: &[&[Section]]) -> Vec<Section> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    groups
        .concat()
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
        .collect()
}

pub fn run_sections(sections: &[Section]) {
    // On disk, because digests of files on a tmpfs are never cached.
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let bench = Bench::new(scratch.path());
    for (name, section) in sections {
        println!("\n{name}");
        section(&bench);
    }
}

pub struct Bench {
    pub root: PathBuf,
    pub binary: PathBuf,
}

impl Bench {
    /// Root gives itself up, after copying the programs to where an ordinary user can reach them.
    pub fn new(root: &Path) -> Self {
        let binary = root.join("safe-cli");
        fs::copy(env!("CARGO_BIN_EXE_safe-cli"), &binary).unwrap();
        fs::copy(std::env::current_exe().unwrap(), root.join("bench")).unwrap();
        fs::set_permissions(root, fs::Permissions::from_mode(0o755)).unwrap();
        if geteuid().is_root() {
            chown(root, Some(ORDINARY_ID), Some(ORDINARY_ID)).unwrap();
            setgroups(&[])
                .and(setgid(Gid::from_raw(ORDINARY_ID)))
                .and(setuid(Uid::from_raw(ORDINARY_ID)))
                .unwrap();
            nix::sys::prctl::set_dumpable(true).unwrap();
        }
        fs::create_dir(root.join("home")).unwrap();
        std::env::set_current_dir(root).unwrap();
        // So that the libraries start what `command` does.
        #[allow(unsafe_code)]
        // SAFETY: no other thread has been started.
        unsafe {
            std::env::set_var("HOME", root.join("home"));
            std::env::set_var("PATH", PATH);
        }
        Self { root: root.into(), binary }
    }

    pub fn exec(&self, args: &str) -> Command {
        self.command(&format!("{} exec {args}", self.binary.display()))
    }

    /// By full path, so that each is started the same way and none pays for a search.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(Path::new("/usr/bin").join(words.next().unwrap()));
        command.args(words).env_clear().env("PATH", PATH).env("HOME", self.root.join("home"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }
}

pub fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "failed: {command:?}");
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn medians<T, const N: usize>(
    rounds: usize,
    commands: [T; N],
    mut run: impl FnMut(&mut T),
) -> [f64; N] {
    medians_of(rounds, commands, |command| timed(|| run(command)))
}

/// The order is shuffled each round, since a launch pays for the teardown of the one before it.
pub fn medians_of<T, const N: usize>(
    rounds: usize,
    mut commands: [T; N],
    mut time: impl FnMut(&mut T) -> Duration,
) -> [f64; N] {
    let mut samples: [Vec<Duration>; N] = std::array::from_fn(|_| Vec::new());
    let mut order: [usize; N] = std::array::from_fn(|index| index);
    let mut seed = 1u64;
    for _ in 0..rounds {
        for last in 1..N {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            order.swap(last, (seed >> 33) as usize % (last + 1));
        }
        for index in order {
            samples[index].push(time(&mut commands[index]));
        }
    }
    samples.map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64())
}

/// A field of /proc's status, for the supervisor and init together.
pub fn status_kib(supervisor: u32, field: &str) -> u64 {
    let of = |pid: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let init =
        fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children")).unwrap();
    of(&supervisor.to_string()) + of(init.trim())
}

pub fn times(rows: &[(&str, f64)]) {
    rows.iter().for_each(|(name, seconds)| println!("  {name:<44} {:>9.2} ms", seconds * 1e3));
}

pub fn figure(name: &str, value: f64) {
    println!("  {name:<44} {value:>9.2}");
}

pub fn target(name: &str, value: f64, most: f64) {
    let verdict = if value <= most { "met" } else { "MISSED" };
    println!("  {name:<44} {value:>9.2}    at most {most}: {verdict}");
}
