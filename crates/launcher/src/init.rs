//! Pid 1 of the sandbox. When it exits, for whatever reason, the kernel kills all the rest.
//!
//! Init is a fork of the supervisor. It has every capability in its new user namespace, and none on
//! the host, until `commit` drops them. [`run`] is also the main function of `landlock_only.rs`.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeValLike;
use nix::unistd::{Gid, Pid, Uid, chdir, sethostname, setsid};

use super::affinity::Affinity;
use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::message::{Channel, Message, pass};
use super::network::{self, Network};
use super::overlay::Mounted;
use super::privileges::{self, SetPcap};
use super::root::Parts;
use super::streams::Inside;
use super::{Usage, command, landlock_only, process_tree, root, scratch};
use crate::plan::{HOSTNAME, Kind, Plan};
use crate::sys;

/// The main function of init. `ids` are the user's uid and gid, to be mapped in the new user
/// namespace. They are `None` for `--isolation landlock`, which has no namespace.
pub(super) fn run(
    ids: Option<(Uid, Gid)>,
    affinity: Affinity,
    mut streams: Inside,
    channel: Channel,
) {
    let (mut terminal_changed, mut given) = (false, None);
    let mut run_command = || {
        let namespaces = match ids {
            Some(ids) => Some(prepare(ids, &streams)?),
            None => {
                landlock_only::prepare()?;
                None
            }
        };
        let Some((Message::Run(plan), _)) = channel.receive() else { return Ok(None) };
        let plan = given.insert(plan.into_owned());
        let command = match (namespaces, &plan.landlock_only) {
            (Some(namespaces), None) => commit(plan, namespaces, affinity, &mut streams, &channel),
            (None, Some(landlock_only)) => {
                landlock_only::commit(plan, landlock_only, affinity, &mut streams, &channel)
            }
            _ => Err(Errno::EINVAL).during(Layer::Process, "matching the Plan's isolation"),
        }?;
        Ok(attend(command, &channel, &mut terminal_changed))
    };
    let result = run_command();
    let is_abandoned = matches!(result, Ok(None));
    conclude(result, given.as_ref(), &channel, || streams.settle_input());
    if is_abandoned && terminal_changed {
        streams.restore_terminal();
    }
    // The supervisor inspects the scratch directory, removes it and kills init. If it dies first, init
    // removes it.
    if let Some(landlock_only) = given.and_then(|plan| plan.landlock_only) {
        while channel.receive().is_some() {}
        scratch::remove(landlock_only.scratch.as_ref());
    }
}

/// Waits for the command. It has started, so a failure of init's is reported as the command's
/// death by SIGKILL, and not as a refusal to start.
pub(super) fn attend(
    command: Pid,
    channel: &Channel,
    terminal_changed: &mut bool,
) -> Option<ExitStatus> {
    serve(command, channel, terminal_changed).unwrap_or(Some(ExitStatus::from_raw(libc::SIGKILL)))
}

/// Kills the remaining processes, and sends the result to the supervisor if that is still alive.
pub(super) fn conclude(
    result: Result<Option<ExitStatus>, Error>,
    plan: Option<&Plan>,
    channel: &Channel,
    settle: impl FnOnce(),
) {
    kill_all();
    match result {
        Ok(Some(status)) => {
            settle();
            let private_full = !status.success() && plan.is_some_and(has_full_directory);
            channel.send(Message::Ended {
                status: status.into_raw(),
                usage: Usage { private_full, ..usage() },
            });
        }
        Ok(None) => {}
        Err(error) => channel.send(Message::Failed(error)),
    }
}

/// Undoes the signal dispositions that the caller passed on, so that the command starts with the
/// defaults. SIGCHLD is blocked for a signalfd, and SIGTTOU so that `tcsetpgrp` stops no process.
pub(super) fn settle_signals() -> Result<(), Error> {
    (1..=64).filter(|&signal| signal != libc::SIGPIPE).for_each(sys::reset_signal);
    (Signal::SIGCHLD | Signal::SIGTTOU).thread_block().during(Layer::Process, "blocking signals")
}

/// What init has made in its namespaces before the Plan arrives.
struct Namespaces {
    root: OwnedFd,
    parts: Parts,
    network: Network,
}

/// Does the part of the set-up that needs no Plan, while the supervisor is still making that.
fn prepare(ids: (Uid, Gid), streams: &Inside) -> Result<Namespaces, Error> {
    // The supervisor's death closes the channel, however early it comes. The signal also ends an
    // init that is stuck in a mount, but would leave nobody to restore a terminal.
    if !streams.has_terminal() {
        prctl::set_pdeathsig(Signal::SIGKILL).during(Layer::Process, "following the supervisor")?;
    }
    settle_signals()?;
    // A new session has no controlling terminal, so the command cannot reach the user's.
    setsid().during(Layer::Process, "starting a session")?;
    map_user(ids)?;
    let others = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    unshare(others).during(Layer::Namespaces, "creating the namespaces")?;
    sethostname(HOSTNAME).during(Layer::Capabilities, "setting the host name")?;

    privileges::forbid_gaining(SetPcap::Certain)?;
    let root = root::create_empty()?;
    let parts = Parts::new(&root)?;
    let network = Network::begin()?;
    Ok(Namespaces { root, parts, network })
}

/// Builds the Plan's root, gives up every privilege, and starts the command.
fn commit(
    plan: &Plan,
    Namespaces { root, parts, network }: Namespaces,
    affinity: Affinity,
    streams: &mut Inside,
    channel: &Channel,
) -> Result<Pid, Error> {
    // The supervisor has moved init to the run's cgroup by now, which makes that the namespace's root.
    unshare(CloneFlags::CLONE_NEWCGROUP).during(Layer::Namespaces, "creating the namespaces")?;
    let mut rules = Rules::new(plan.landlock_abi, plan.loopback)
        .during(Layer::Landlock, "creating a Landlock ruleset")?;
    // The nodes must get exactly the modes that the Plan gives them.
    let callers_mask = umask(Mode::empty());
    let overlays = Mounted::new(&plan.overlays)?;
    root::fill(&root, parts, plan, &overlays, &mut rules)?;
    umask(callers_mask);
    let (for_handler, handler) =
        overlays.hand_over(&root).during(Layer::Mounts, "passing the overlays")?;
    streams.reopen_input(Some(&root), plan)?;
    let directories = plan.shared.iter().map(Path::new).chain(plan.inspected.iter().map(Path::new));
    let directories = directories.map(|path| root::open(&root, path));
    let directories = directories.collect::<Result<Vec<_>, _>>()?;
    if plan.listen.is_empty() {
        channel.send_descriptors(for_handler.iter().chain(&directories));
        root::enter(root)?;
        // The network comes last, since the thread that makes its namespace may still be at work.
        network.enter(plan.loopback)?;
    } else {
        // The listeners need the new network namespace and the host's /proc, so the root comes last.
        network.enter(plan.loopback)?;
        let listeners = network::listen(&plan.listen)?;
        channel.send_descriptors(for_handler.iter().chain(&listeners).chain(&directories));
        root::enter(root)?;
    }
    drop((for_handler, directories));
    streams.grant_reopening(plan, &mut rules).during(Layer::Landlock, "granting open files")?;
    let ruleset = rules.finish().during(Layer::Landlock, "finishing the Landlock ruleset")?;
    let pty = streams.open_pty(channel).during(Layer::Streams, "opening a terminal")?;

    let mut keep = kept(plan, streams, channel, &ruleset, pty.as_ref());
    keep.extend(handler.as_ref().map(AsRawFd::as_raw_fd));
    // A descriptor from the host would lead around both the new root and Landlock.
    sys::close_all_except(keep).during(Layer::Process, "closing inherited descriptors")?;
    // A denied working directory is a mask of mode 0, which init can enter only with its capabilities.
    chdir(&plan.cwd).on(Layer::Mounts, "entering", &plan.cwd)?;
    privileges::drop_all()?;

    let stdio = streams.stdio(pty.as_ref()).during(Layer::Streams, "choosing the streams")?;
    let notify = || {
        let Some(handler) = &handler else { return Ok(()) };
        let listener = sys::install_asking_filter(&plan.overlays.filter)?;
        pass(handler, &[0], &[listener.as_raw_fd()]).map(drop)
    };
    let command = command::start(plan, channel, affinity, stdio, pty.as_ref(), &ruleset, &notify)?;
    streams.close_pipes();
    Ok(command)
}

/// The descriptors that init goes on to need.
pub(super) fn kept(
    plan: &Plan,
    streams: &Inside,
    channel: &Channel,
    ruleset: &OwnedFd,
    pty: Option<&OwnedFd>,
) -> Vec<RawFd> {
    let own = [0, 1, 2, channel.socket.as_raw_fd(), ruleset.as_raw_fd()]
        .into_iter()
        .chain(pty.map(AsRawFd::as_raw_fd));
    own.chain(streams.descriptors())
        .chain(plan.keep_fds.handovers.iter().map(|&(fd, _)| fd))
        .collect()
}

/// The user keeps their own ids, and no other exists inside.
pub fn map_user((uid, gid): (Uid, Gid)) -> Result<(), Error> {
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))
        .during(Layer::Capabilities, "mapping the user")?;
    // The kernel lets an unprivileged process map its group only once it cannot drop its other groups.
    fs::write("/proc/self/setgroups", "deny").during(Layer::Capabilities, "disabling setgroups")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
        .during(Layer::Capabilities, "mapping the group")
}

/// Reaps and forwards signals until the command ends. `None` if the supervisor dies first.
fn serve(
    command: Pid,
    channel: &Channel,
    terminal_changed: &mut bool,
) -> nix::Result<Option<ExitStatus>> {
    let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
    let mut continues = 0;
    loop {
        let mut ready =
            [channel.socket.as_fd(), children.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut ready, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        if ready[0].any() != Some(false) {
            // A process that has just ended cannot be signalled, which is no error.
            let _ = match channel.receive().map(|(message, _)| message) {
                Some(Message::Signal { signal, to_group }) => {
                    continues += u64::from(signal == libc::SIGCONT);
                    Signal::try_from(signal).and_then(|signal| {
                        if to_group && killpg(command, signal).is_ok() {
                            Ok(())
                        } else {
                            kill(command, signal)
                        }
                    })
                }
                // Without a pid namespace, `kill_all` finds the other processes after the command dies.
                Some(Message::KillAll) if !is_pid_1() => kill(command, Signal::SIGKILL),
                Some(Message::KillAll) => kill(Pid::from_raw(-1), Signal::SIGKILL),
                Some(Message::TerminalChanged(changed)) => {
                    *terminal_changed = changed;
                    Ok(())
                }
                _ => return Ok(None),
            };
        }
        children.read_signal()?;
        while let Some((pid, status)) = sys::wait(-1, libc::WNOHANG | libc::WUNTRACED)? {
            match status.stopped_signal() {
                _ if pid != command => {}
                Some(_) => channel.send(Message::Stopped(continues)),
                None => return Ok(Some(status)),
            }
        }
    }
}

fn is_pid_1() -> bool {
    std::process::id() == 1
}

/// Kills and reaps every descendant of init, which is every other process of the sandbox.
fn kill_all() {
    if !is_pid_1() {
        while sys::wait(-1, libc::WNOHANG).is_ok() {
            process_tree::kill_all(|_| true);
        }
    } else if sys::wait(-1, libc::WNOHANG).is_ok() {
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        while sys::wait(-1, 0).is_ok() {}
    }
}

fn has_full_directory(plan: &Plan) -> bool {
    let mut own = plan
        .nodes
        .iter()
        .filter(|node| plan.landlock_only.is_none() && matches!(node.kind, Kind::Tmpfs { .. }));
    own.any(|node| {
        statvfs(&node.path).is_ok_and(|room| room.blocks_free() == 0 || room.files_free() == 0)
    })
}

fn usage() -> Usage {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return Usage::default() };
    let [user, system] = [usage.user_time(), usage.system_time()]
        .map(|time| Duration::from_micros(time.num_microseconds() as u64));
    Usage { user, system, peak_rss_bytes: usage.max_rss() as u64 * 1024, ..Usage::default() }
}
