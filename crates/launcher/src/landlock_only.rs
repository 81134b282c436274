//! Init for `--isolation landlock`. It has no namespace: it is an ordinary process that adopts the
//! command's orphans, and handles their seccomp notifications. It starts with the user's privileges.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, chdir, getpid, setsid};

use super::affinity::Affinity;
use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::message::{self, Channel};
use super::privileges::{self, SetPcap};
use super::streams::Inside;
use super::{command, init, root};
use crate::plan::{Kind, LandlockOnly, Node, Plan};
use crate::process_tree;
use crate::seccomp_notify::{self, NotifyHandler};
use crate::sys;

/// Does the part of the set-up that needs no Plan. It sets no parent-death signal, because this init
/// must outlive the supervisor to kill the command's processes.
pub(super) fn prepare() -> Result<(), Error> {
    init::settle_signals()?;
    // A /proc of another pid namespace would name other processes.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&getpid().to_string()));
    if !is_ours {
        return Err(Errno::ENOENT).during(Layer::Process, "listing children in /proc");
    }
    // Init will find the processes to kill in this list, which not every kernel has.
    process_tree::children(getpid()).during(Layer::Process, "listing children in /proc")?;
    // Unlike pid 1 of a namespace, this init could be ended by any signal.
    SigSet::all().thread_block().during(Layer::Process, "blocking signals")?;
    // A new session has no controlling terminal, so the command cannot reach the user's.
    setsid().during(Layer::Process, "starting a session")?;
    // A process that daemonises then stays a descendant of init.
    prctl::set_child_subreaper(true).during(Layer::Process, "adopting orphans")?;
    privileges::forbid_gaining(SetPcap::Possible)?;
    // Root's capabilities are real ones here, and no step needs them, so no path is opened with them.
    privileges::drop_capabilities()
}

/// Makes the Landlock ruleset and the private directories, and starts the command.
pub(super) fn commit(
    plan: &Plan,
    landlock_only: &LandlockOnly,
    affinity: Affinity,
    streams: &mut Inside,
    channel: &Channel,
) -> Result<Pid, Error> {
    // The command shares the host's network, so Landlock denies it TCP as well as seccomp does.
    let mut rules = Rules::new(plan.landlock_abi, false)
        .during(Layer::Landlock, "creating a Landlock ruleset")?;
    let mut writable = Vec::new();
    for node in &plan.nodes {
        let (layer, step) = match node.kind {
            Kind::Bind(_) => (Layer::Mounts, "opening"),
            _ => (Layer::Scratch, "creating"),
        };
        if let Some(place) = place(node).on(layer, step, &node.path)? {
            rules.grant(place, &node.kind).on(Layer::Landlock, "granting", &node.path)?;
        }
        let is_writable = matches!(node.kind, Kind::Bind(host) if host.write && !host.devices)
            || matches!(node.kind, Kind::Tmpfs { .. });
        writable.extend(is_writable.then(|| node.path.clone()));
    }
    streams.reopen_input(None, plan)?;
    streams.grant_reopening(plan, &mut rules).during(Layer::Landlock, "granting open files")?;
    let pty = streams.open_pty(channel).during(Layer::Streams, "opening a terminal")?;
    pty.iter()
        .try_for_each(|pty| rules.grant_reopening(pty, OFlag::O_RDWR))
        .during(Layer::Landlock, "granting the terminal")?;

    let pairs =
        |count| (0..count).map(|_| UnixStream::pair()).collect::<Result<(Vec<_>, Vec<_>), _>>();
    let (endpoints, theirs) =
        pairs(plan.listen.len()).during(Layer::Egress, "creating a socket pair")?;
    let mut passed: Vec<OwnedFd> = theirs.into_iter().map(OwnedFd::from).collect();
    for path in plan.inspected.iter().map(Path::new) {
        passed.push(root::locate(AT_FDCWD, path).on(Layer::Scratch, "opening", path)?);
    }
    channel.send_descriptors(&passed);
    drop(passed);
    if !endpoints.is_empty() {
        // The handler needs the host's loopback for each connection, so a host without one is refused now.
        seccomp_notify::connected_pair()
            .during(Layer::Egress, "connecting over the host's loopback")?;
    }
    let (ours, commands) = UnixStream::pair().during(Layer::Process, "creating a socket pair")?;
    let ruleset = rules.finish().during(Layer::Landlock, "finishing the Landlock ruleset")?;
    let mut keep = init::kept(plan, streams, channel, &ruleset, pty.as_ref());
    keep.extend(endpoints.iter().chain([&ours, &commands]).map(AsRawFd::as_raw_fd));
    sys::close_all_except(keep).during(Layer::Process, "closing inherited descriptors")?;
    privileges::drop_all()?;
    chdir(&plan.cwd).on(Layer::Mounts, "entering", &plan.cwd)?;

    // The handler's thread starts before the command, which could use up the cgroup's `pids.max`.
    let endpoints = plan.listen.iter().copied().zip(endpoints).collect();
    let is_writable = Box::new(move |_: &OwnedFd, path: &Path| {
        writable.iter().any(|grant| path.starts_with(grant))
    });
    let handler = NotifyHandler { is_writable, endpoints, file_bytes: plan.limits.file_bytes };
    let (hand_over, handed) = std::sync::mpsc::channel();
    let serve =
        move || handed.recv().map(|[listener, _own]: [OwnedFd; 2]| handler.serve(&listener));
    std::thread::Builder::new().spawn(serve).during(Layer::Process, "starting a thread")?;

    // This runs in the command's process, since its directory in /proc exists only from then on.
    // No rule can name the directories of the processes that the command starts.
    let before_landlock = || {
        let own = root::locate(AT_FDCWD, &Path::new("/proc").join(getpid().to_string()))?;
        sys::grant_reading(&ruleset, &own)?;
        let listener = sys::install_asking_filter(&landlock_only.filter)?;
        message::pass(&commands, &[0], &[listener.as_raw_fd(), own.as_raw_fd()]).map(drop)
    };
    let stdio = streams.stdio(pty.as_ref()).during(Layer::Streams, "choosing the streams")?;
    let command =
        command::start(plan, channel, affinity, stdio, pty.as_ref(), &ruleset, &before_landlock)?;
    streams.close_pipes();

    // Landlock knows the directory in /proc by its inode, which lasts while it is open.
    let step = "taking the filter's listener";
    let (_, passed) = sys::receive(&ours, &mut [0]).during(Layer::Seccomp, step)?;
    let passed =
        <[OwnedFd; 2]>::try_from(passed).or(Err(Errno::EPROTO)).during(Layer::Seccomp, step)?;
    hand_over
        .send(passed)
        .or(Err(Errno::EPIPE))
        .during(Layer::Seccomp, "starting the seccomp handler")?;
    Ok(command)
}

/// Opens a node of the host's, or creates one of the sandbox's own in the scratch directory.
/// Returns a descriptor if the node needs a Landlock rule.
fn place(Node { path, kind, .. }: &Node) -> nix::Result<Option<OwnedFd>> {
    match kind {
        Kind::Bind(host) => return Ok(Some(root::identify(path, host)?.into())),
        Kind::Tmpfs { .. } => {
            DirBuilder::new().mode(0o700).create(path).errno()?;
            return root::locate(AT_FDCWD, path).map(Some);
        }
        Kind::Directory => fs::create_dir(path).errno()?,
        Kind::Link(target) => symlink(target, path).errno()?,
        Kind::File(contents) => fs::write(path, contents).errno()?,
        Kind::Scripts(scripts) => {
            fs::create_dir(path).errno()?;
            for (name, text) in scripts {
                root::create(AT_FDCWD, &path.join(name), 0o700, text)?;
            }
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(None)
}
