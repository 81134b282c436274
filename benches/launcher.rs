//! The launcher beside bubblewrap, as an ordinary user. `cargo bench -- WORD` picks sections.
//!
//! Commands are taken in turn within one run and compared by their medians, because absolute times
//! drift between runs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};

const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr \
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin \
    --proc /proc --dev /dev --tmpfs /tmp";
const TRUE: &str = "/usr/bin/true";
const ORDINARY_ID: u32 = 54321;

fn main() {
    // On disk, because digests of files on a tmpfs are never cached.
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let bench = Bench::new(scratch.path());
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let sections: [(_, fn(&Bench)); 5] =
        [("launch", launch), ("files", files), ("grants", grants), ("relay", relay), ("pin", pin)];
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}");
            section(&bench);
        }
    }
}

fn launch(bench: &Bench) {
    let commands = [
        bench.command(TRUE),
        bench.command(&format!("{BUBBLEWRAP} {TRUE}")),
        bench.exec(&format!("-- {TRUE}")),
        bench.exec(&format!("--policy strict -- {TRUE}")),
    ];
    let [bare, bubblewrap, ours, strict] = medians(1000, commands, run);
    times(&[("bare", bare), ("bubblewrap", bubblewrap), ("safe-cli", ours), ("strict", strict)]);
    target("safe-cli / bubblewrap", ours / bubblewrap, 0.75);
    figure("time added to bare, safe-cli / bubblewrap", (ours - bare) / (bubblewrap - bare));
}

fn files(bench: &Bench) {
    fs::create_dir(bench.root.join("empty")).unwrap();
    for directory in (0..200).map(|index| bench.root.join(format!("full/{index}"))) {
        fs::create_dir_all(&directory).unwrap();
        (0..1000).for_each(|index| drop(File::create(directory.join(index.to_string())).unwrap()));
    }
    nix::unistd::sync();
    let commands = ["empty", "full"].map(|name| bench.exec(&format!("--write {name} -- {TRUE}")));
    let [empty, full] = medians(500, commands, run);
    times(&[("an empty grant", empty), ("200,000 files", full)]);
    target("200,000 files / empty", full / empty, 1.05);
}

fn grants(bench: &Bench) {
    let paths: Vec<_> = (0..1000).map(|index| bench.root.join(format!("grants/{index}"))).collect();
    paths.iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let flags = |count: usize, flag: &dyn Fn(&str) -> String| {
        paths[..count].iter().map(|path| flag(path.to_str().unwrap())).collect::<Vec<_>>().join(" ")
    };
    let ours = |count| {
        bench.exec(&format!("{} -- {TRUE}", flags(count, &|path| format!("--read {path}"))))
    };
    let binds = flags(1000, &|path| format!("--ro-bind {path} {path}"));
    let commands = [
        ours(10),
        ours(100),
        ours(500),
        ours(1000),
        bench.command(&format!("{BUBBLEWRAP} {binds} {TRUE}")),
    ];
    let [ten, hundred, half, thousand, bubblewrap] = medians(25, commands, run);
    times(&[
        ("10 grants", ten),
        ("100", hundred),
        ("500", half),
        ("1,000", thousand),
        ("bubblewrap, 1,000", bubblewrap),
    ]);
    // 1 is linear; a quadratic cost would give about 3.
    target(
        "cost of a grant, 500 to 1,000 / 10 to 500",
        ((thousand - half) / 500.0) / ((half - ten) / 490.0),
        1.25,
    );
    figure("1,000 grants, safe-cli / bubblewrap", thousand / bubblewrap);
}

fn relay(bench: &Bench) {
    const SOURCE: &str = "/usr/bin/dd if=/dev/zero bs=128K count=16384 status=none";
    let mut peak = 0;
    let drain = |command: &mut Command| {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut buffer, mut total) =
            (child.stdout.take().unwrap(), vec![0; 128 << 10], 0u64);
        let late = (2 << 30) - (16 << 20);
        while let length @ 1.. = output.read(&mut buffer).unwrap() as u64 {
            if total < late && total + length >= late && command.get_program() == bench.binary {
                peak = peak.max(peak_resident_kib(child.id()));
            }
            total += length;
        }
        assert!(child.wait().unwrap().success() && total == 2 << 30);
    };
    let commands = [bench.command(SOURCE), bench.exec(&format!("--max-stdout 3G -- {SOURCE}"))];
    let [direct, relayed] = medians(7, commands, drain);
    times(&[("2 GiB, direct pipe", direct), ("relayed under a cap", relayed)]);
    target("relayed / direct", relayed / direct, 1.15);
    target("peak resident MiB, supervisor and init", peak as f64 / 1024.0, 8.0);
}

fn pin(bench: &Bench) {
    let large = bench.root.join("large");
    fs::copy(TRUE, &large).unwrap();
    let mut file = File::options().append(true).open(&large).unwrap();
    (0..300).for_each(|index| file.write_all(&vec![index as u8; 1_000_000]).unwrap());
    file.sync_all().unwrap();
    drop(file);
    let digest = bench.command("sha256sum large").stdout(Stdio::piped()).output().unwrap().stdout;
    let pinned =
        || bench.exec(&format!("--sha256 {} -- ./large", String::from_utf8_lossy(&digest[..64])));

    let started = Instant::now();
    run(&mut pinned());
    let first = started.elapsed().as_secs_f64();
    let [unpinned, later] = medians(1000, [bench.exec("-- ./large"), pinned()], run);
    times(&[("300 MB, not pinned", unpinned), ("pinned, first", first), ("pinned, later", later)]);
    target("pinned / not pinned", later / unpinned, 1.10);
}

struct Bench {
    root: PathBuf,
    binary: PathBuf,
}

impl Bench {
    /// Root gives itself up, after copying the binary to where an ordinary user can reach it.
    fn new(root: &Path) -> Self {
        let binary = root.join("safe-cli");
        fs::copy(env!("CARGO_BIN_EXE_safe-cli"), &binary).unwrap();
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
        let bench = Self { root: root.into(), binary };
        let version = bench.command("bwrap --version").stdout(Stdio::inherit()).status();
        assert!(version.is_ok(), "install bubblewrap, the baseline");
        bench
    }

    fn exec(&self, args: &str) -> Command {
        self.command(&format!("{} exec {args}", self.binary.display()))
    }

    /// By full path, so that each is started the same way and none pays for a search.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(Path::new("/usr/bin").join(words.next().unwrap()));
        command
            .args(words)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", self.root.join("home"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "failed: {command:?}");
}

/// The order is shuffled each round, since a launch pays for the teardown of the one before it.
fn medians<const N: usize>(
    rounds: usize,
    mut commands: [Command; N],
    mut run: impl FnMut(&mut Command),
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
            let started = Instant::now();
            run(&mut commands[index]);
            samples[index].push(started.elapsed());
        }
    }
    samples.map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64())
}

fn peak_resident_kib(supervisor: u32) -> u64 {
    let of = |pid: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let init =
        fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children")).unwrap();
    of(&supervisor.to_string()) + of(init.trim())
}

fn times(rows: &[(&str, f64)]) {
    rows.iter().for_each(|(name, seconds)| println!("  {name:<44} {:>9.2} ms", seconds * 1e3));
}

fn figure(name: &str, value: f64) {
    println!("  {name:<44} {value:>9.2}");
}

fn target(name: &str, value: f64, most: f64) {
    let verdict = if value <= most { "met" } else { "MISSED" };
    println!("  {name:<44} {value:>9.2}    at most {most}: {verdict}");
}
