//! Pid 1 of a container. The engine has made the namespaces and the mounts; the rest of the Plan is
//! enforced as in our own sandbox, and the supervisor sees no difference. It starts with the
//! privileges that the engine gave it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Pid, chdir};

use super::affinity::Affinity;
use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::message::{Channel, Message};
use super::privileges::{self, SetPcap};
use super::{command, init, network};
use crate::plan::{Kind, Node, Plan, Stamp};
use crate::sys;

/// The main function. It receives the descriptors of `Sandbox::detached` on `control_socket`.
pub fn run(control_socket: &Path) -> io::Result<()> {
    let (_, passed) = sys::receive(UnixStream::connect(control_socket)?, &mut [0])?;
    let [socket, stdio @ ..] = <[OwnedFd; 4]>::try_from(passed).or(Err(Errno::EPROTO))?;
    let channel = Channel::over(socket.into());
    let Some((Message::Run(plan), _)) = channel.receive() else { return Ok(()) };
    let ended =
        start(&plan, stdio, &channel).map(|command| init::attend(command, &channel, &mut false));
    init::conclude(ended, Some(&plan), &channel, || {});
    Ok(())
}

fn start(plan: &Plan, stdio: [OwnedFd; 3], channel: &Channel) -> Result<Pid, Error> {
    init::settle_signals()?;
    let mut rules = Rules::new(plan.landlock_abi, plan.loopback)
        .during(Layer::Landlock, "creating a Landlock ruleset")?;
    let root = locate(Path::new("/")).during(Layer::Mounts, "opening /")?;
    rules.grant_listing(root).during(Layer::Landlock, "granting /")?;
    for node in &plan.nodes {
        if let Some(place) = find(node).on(Layer::Mounts, "checking", &node.path)? {
            rules.grant(place, &node.kind).on(Layer::Landlock, "granting", &node.path)?;
        }
    }
    let ruleset = rules.finish().during(Layer::Landlock, "finishing the Landlock ruleset")?;

    let mut passed = network::listen(&plan.listen)?;
    if let Some(home) = &plan.shared {
        passed.push(locate(home.as_ref()).during(Layer::Mounts, "opening the home")?.into());
    }
    channel.send_descriptors(&passed);
    drop(passed);

    privileges::forbid_gaining(SetPcap::Possible)?;
    privileges::drop_all()?;
    // A descriptor that the engine left open must not reach the command.
    sys::close_on_exec_from(3).during(Layer::Process, "closing inherited descriptors")?;
    chdir(&plan.cwd).on(Layer::Mounts, "entering", &plan.cwd)?;
    command::start(
        plan,
        channel,
        Affinity::current(),
        stdio.each_ref().map(AsFd::as_fd),
        None,
        &ruleset,
        &|| Ok(()),
    )
}

/// Makes what belongs in a private directory, and checks that a mount is of the file that was planned.
fn find(Node { path, kind, .. }: &Node) -> io::Result<Option<File>> {
    let is_absent = path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match kind {
        // The engine has only the usual devices, and its own masks in /proc and /sys.
        _ if is_absent && ["/dev", "/proc", "/sys"].iter().any(|tree| path.starts_with(tree)) => {
            return Ok(None);
        }
        Kind::Directory if is_absent => fs::create_dir(path)?,
        Kind::Link(target) | Kind::View { of: target, .. } if is_absent => symlink(target, path)?,
        Kind::File(contents) if is_absent => fs::write(path, contents)?,
        _ => {}
    }
    let place = locate(path)?;
    let found = Stamp::from(&place.metadata()?);
    match kind {
        Kind::Bind(host)
            if !host.devices
                && (found.id != host.stamp.id || host.pinned && found != host.stamp) =>
        {
            Err(Errno::ESTALE.into())
        }
        _ => Ok(Some(place)),
    }
}

fn locate(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)
}
