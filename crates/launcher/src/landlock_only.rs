//! Init for `--isolation landlock`. It has no namespace: it is an ordinary process that adopts the
//! command's orphans, and answers the calls that the second filter holds.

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

use super::affinity::Cores;
use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::message::{self, Channel};
use super::streams::Inside;
use super::{command, init, root};
use crate::plan::{Kind, LandlockOnly, Node, Plan};
use crate::process_tree;
use crate::seccomp_notify::{self, Deputy};
use crate::sys;

/// Nothing ties it to the supervisor but the channel, since it must outlive that to kill the rest.
pub(super) fn prepare() -> Result<(), Error> {
    init::settle_signals()?;
    // A /proc of another pid namespace would name other processes.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&getpid().to_string()));
    is_ours
        .then_some(())
        .ok_or(Errno::ENOENT)
        .and_then(|()| process_tree::children(getpid()).errno())
        .during(Layer::Process, "listing children in /proc")?;
    SigSet::all()
        .thread_block()
        .and(setsid())
        .and(prctl::set_child_subreaper(true))
        .during(Layer::Process, "starting a session")?;
    // Only root may, and after `no_new_privs` no program gains a capability anyway.
    sys::drop_bounding_set()
        .or_else(|error| if error == Errno::EPERM { Ok(()) } else { Err(error) })
        .and_then(|()| prctl::set_no_new_privs())
        .and_then(|()| sys::drop_capabilities())
        .during(Layer::Process, "dropping privileges")
}

pub(super) fn commit(
    plan: &Plan,
    landlock_only: &LandlockOnly,
    cores: Cores,
    streams: &mut Inside,
    channel: &Channel,
) -> Result<Pid, Error> {
    // With no loopback of its own, Landlock's rights over the network are a second holder.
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
    let (entrances, theirs) =
        pairs(plan.listen.len()).during(Layer::Egress, "creating a socket pair")?;
    let mut passed: Vec<OwnedFd> = theirs.into_iter().map(OwnedFd::from).collect();
    for path in plan.inspected.iter().map(Path::new) {
        passed.push(root::locate(AT_FDCWD, path).on(Layer::Scratch, "opening", path)?);
    }
    channel.send_descriptors(&passed);
    drop(passed);
    if !entrances.is_empty() {
        seccomp_notify::connected_pair()
            .during(Layer::Egress, "connecting over the host's loopback")?;
    }
    let (ours, commands) = UnixStream::pair().during(Layer::Process, "creating a socket pair")?;
    let ruleset = rules.finish().during(Layer::Landlock, "finishing the Landlock ruleset")?;
    let mut keep = init::kept(plan, streams, channel, &ruleset, pty.as_ref());
    keep.extend(entrances.iter().chain([&ours, &commands]).map(AsRawFd::as_raw_fd));
    sys::close_all_except(keep).during(Layer::Process, "closing inherited descriptors")?;
    prctl::set_dumpable(false).during(Layer::Process, "dropping privileges")?;
    chdir(&plan.cwd).on(Layer::Mounts, "entering", &plan.cwd)?;

    // Before the command, which could use up the processes of its cgroup.
    let entrances = plan.listen.iter().copied().zip(entrances).collect();
    let is_writable = Box::new(move |_: &OwnedFd, path: &Path| {
        writable.iter().any(|grant| path.starts_with(grant))
    });
    let deputy = Deputy { is_writable, entrances, file_bytes: plan.limits.file_bytes };
    let (hand_over, handed) = std::sync::mpsc::channel();
    let serve = move || handed.recv().map(|[listener, _own]: [OwnedFd; 2]| deputy.serve(&listener));
    std::thread::Builder::new().spawn(serve).during(Layer::Process, "starting a thread")?;

    // In the command's process, before Landlock. No rule can name the entries of later processes.
    let first = || {
        let own = root::locate(AT_FDCWD, &Path::new("/proc").join(getpid().to_string()))?;
        sys::grant_reading(&ruleset, &own)?;
        let listener = sys::install_asking_filter(&landlock_only.filter)?;
        message::pass(&commands, &[0], &[listener.as_raw_fd(), own.as_raw_fd()]).map(drop)
    };
    let stdio = streams.stdio(pty.as_ref()).during(Layer::Streams, "choosing the streams")?;
    let command = command::start(plan, channel, cores, stdio, pty.as_ref(), &ruleset, &first)?;
    streams.close_pipes();

    // Landlock knows the directory in /proc by its inode, which lasts while it is open.
    let passed = sys::receive(&ours, &mut [0])
        .and_then(|(_, passed)| <[OwnedFd; 2]>::try_from(passed).or(Err(Errno::EPROTO)));
    let handed = passed.and_then(|passed| hand_over.send(passed).or(Err(Errno::EPIPE)));
    handed.during(Layer::Seccomp, "taking the filter's listener").and(Ok(command))
}

/// Opens what is the host's, and makes what is the sandbox's own, which is all in its one directory.
fn place(Node { path, kind, .. }: &Node) -> nix::Result<Option<OwnedFd>> {
    match kind {
        Kind::Bind(host) => root::identify(path, host).map(|file| Some(file.into())),
        Kind::Tmpfs { .. } => DirBuilder::new()
            .mode(0o700)
            .create(path)
            .errno()
            .and_then(|()| root::locate(AT_FDCWD, path))
            .map(Some),
        Kind::Directory => fs::create_dir(path).errno().and(Ok(None)),
        Kind::Link(target) => symlink(target, path).errno().and(Ok(None)),
        Kind::File(contents) => fs::write(path, contents).errno().and(Ok(None)),
        Kind::Scripts(scripts) => {
            fs::create_dir(path).errno()?;
            for (name, text) in scripts {
                root::create(AT_FDCWD, &path.join(name), 0o700, text)?;
            }
            Ok(None)
        }
        _ => Err(Errno::EINVAL),
    }
}
