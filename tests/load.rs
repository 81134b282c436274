//! Many launches, many sandboxes at once, and kills at random moments. `SAFE_CLI_LOAD` is the
//! percentage of the full counts to run: 2, unless `scripts/load` sets it.

#[path = "runner/subject.rs"]
mod subject;
mod support;
#[path = "support/work_tree.rs"]
mod work_tree;

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use subject::{Bed, PROMPT, stand_in};
use support::vendor::Reply;
use support::{Run, World, eventually, finish, net};

const ISOLATIONS: [&str; 2] = ["--isolation full", "--isolation landlock"];

fn share(count: usize) -> usize {
    count * std::env::var("SAFE_CLI_LOAD").map_or(2, |percent| percent.parse().unwrap()) / 100
}

fn in_parallel(count: usize, at_once: usize, job: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, SeqCst));
        numbers.take_while(|&number| number < count).for_each(&job);
    };
    thread::scope(|scope| (0..at_once).for_each(|_| _ = scope.spawn(work)));
}

/// Every orphan comes to this process, so with no child left nothing has survived.
fn leaving_nothing(w: &World, test: impl FnOnce()) {
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    fs::create_dir(w.path("../tmp")).unwrap();
    let state = || {
        // The mock keeps the sockets on which it hangs.
        let open =
            fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry?.path().read_link());
        let descriptors =
            open.filter(|file| !file.to_string_lossy().starts_with("socket:")).count();
        (descriptors, fs::read_to_string("/proc/self/mountinfo").unwrap(), w.listing())
    };
    let before = state();
    test();
    eventually("no process is left", || {
        use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
        let mut reaped = std::iter::repeat_with(|| waitpid(None, Some(WaitPidFlag::WNOHANG)));
        reaped.find(|found| matches!(found, Err(_) | Ok(WaitStatus::StillAlive)))
            == Some(Err(Errno::ECHILD))
    });
    eventually("descriptors, mounts and files are as before", || state() == before);
}

#[test]
fn no_launch_fails_or_leaks_with_64_at_a_time() {
    net::isolated(|w| {
        leaving_nothing(w, || {
            in_parallel(share(100_000), 64, |number| {
                let (flags, word) = (ISOLATIONS[usize::from(number % 10 == 0)], number.to_string());
                let ran = w.exec(flags, &["echo", &word]).env("TMPDIR", w.path("../tmp")).run();
                assert_eq!(ran.ok(), word);
            })
        })
    });
}

#[test]
fn a_thousand_sandboxes_live_at_once() {
    net::isolated(|w| {
        leaving_nothing(w, || {
            let echoes = |child: &mut Child| {
                child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
                child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            };
            let start = |_| w.exec("", &["cat"]).stdin(Stdio::piped()).spawn().unwrap();
            let mut all: Vec<_> = (0..1000).map(start).collect();
            all.iter_mut().for_each(echoes);
            all.into_iter().for_each(|child| _ = finish(child).ok());
        })
    });
}

fn kill_at_random(bed: &Bed, number: usize) {
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&(number as u64).to_le_bytes());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let mut pick = |count: u32| random.next_u32() % count;
    let (is_call, victim, flags) = (pick(4) == 0, pick(3), ISOLATIONS[pick(2) as usize]);
    let mut command = match is_call {
        true => bed.command(&format!("--model detach --audit-log=/dev/null -p {PROMPT}")),
        false => bed.w.exec(flags, &["sh", "-c", "setsid -f sleep 600; exec yes"]),
    };
    let mut child = command.env("TMPDIR", bed.w.path("../tmp")).spawn().unwrap();
    // As many fall in the first milliseconds, which are the set-up, as in the hundreds after.
    let longest = 2 << pick(if is_call { 20 } else { 16 }).max(8);
    thread::sleep(Duration::from_micros(pick(longest).into()));

    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
    // Init, or the worker. It is there until its parent ends, which nothing else causes.
    match (victim, children.split_whitespace().next()) {
        (0, Some(pid)) => kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap(),
        (1, _) if !is_call => child.stdout = None,
        _ => child.kill().unwrap(),
    }
    eventually(&format!("run {number} ends"), || {
        // A launcher waits for its reader, so there must be one.
        _ = child.stdout.as_mut().map(|out| out.read(&mut [0; 1 << 16]));
        child.try_wait().unwrap().is_some()
    });
}

#[test]
fn a_kill_at_any_moment_leaves_no_survivor_and_no_hang() {
    subject::with(stand_in, |bed| {
        // It makes the cache.
        bed.run("").ok();
        bed.vendor.reply(Reply::Hang);
        leaving_nothing(bed.w, || {
            in_parallel(share(5000).max(400), 4, |number| kill_at_random(bed, number))
        });
    });
}

#[test]
fn a_thousand_kills_during_applies_undos_and_recoveries_lose_nothing() {
    net::isolated(|_| in_parallel(4, 2, |seed| work_tree::kill_at_random(1 + seed as u64, 250)));
}
