//! Resolves a Policy against this host into the Plan that the launcher enforces.

pub mod alone;
pub mod cgroup;
mod command;
mod deny;
mod environment;
mod error;
mod furnish;
mod git;
mod grants;
mod network;
mod tree;

pub use alone::Isolation;
pub use environment::Environment;
pub use error::Error;
pub use furnish::STAND_IN;
#[cfg(any(test, feature = "fuzz"))]
pub use git::fuzz_git;
pub use git::{Blocked, GitDirectories, Guards};
pub use grants::check_output;
pub use network::{OWN_BROKER, origin_of, placeholder};
pub use tree::Tree;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::fstat;

use crate::binary::{Coverage, Digest};
use crate::host::{Caller, Resolved};
use crate::plan::{Cgroup, Kind, Limits, Plan};
use crate::policy::syscalls::{self, Arch, Conditions, Table};
use crate::policy::{Policy, format};
use crate::{egress, launcher, sys};

/// From this ABI on, Landlock governs connecting to named Unix sockets.
pub const SOCKET_ABI: u8 = 9;

/// What to run under a policy.
#[derive(Default)]
pub struct Request {
    /// Empty for the policy's own command.
    pub command: Vec<OsString>,
    pub cwd: Option<PathBuf>,

    pub keep_fds: Vec<RawFd>,
    /// Directories that the host writes to afterwards, which the command must not swap.
    pub host_outputs: Vec<Resolved>,
    /// Files to make in the policy's private directories.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// One to serve at `OWN_BROKER`. No variable tells the command of it.
    pub broker: Option<egress::Broker>,
    /// The Plan is only to be read, for this Landlock ABI. It needs no command and no keys.
    pub review: Option<u8>,
    /// Do not refuse what is unwise, or what this host cannot hold.
    pub lenient: bool,
    pub isolation: Isolation,
}

/// A Plan, and what else was learned in making it.
pub struct Prepared {
    pub plan: Plan,
    pub tree: Tree,
    pub syscalls: Table,
    pub conditions: Conditions,
    pub pin: Option<(Digest, Coverage)>,
    /// The directory that the command was to start in, if the policy does not grant it.
    pub ungranted_cwd: Option<PathBuf>,
    pub guards: Guards,
    /// What is to serve the Plan's listening sockets.
    pub egress: Option<egress::Config>,
}

pub fn prepare(caller: &Caller, policy: &Policy, request: Request) -> Result<Prepared, Error> {
    let landlock_abi = request.review.map_or_else(launcher::usable_abi, Ok)?;
    if !request.lenient {
        check_host(policy, landlock_abi)?;
    }
    request.keep_fds.iter().try_for_each(|&fd| check_kept(fd))?;

    let mut tree = Tree::new(policy.execute.is_none());
    grants::add(caller, policy, request.lenient, &mut tree)?;
    furnish::add_private(caller, policy, &mut tree)?;
    let repositories = git::find(caller, policy, request.cwd.as_deref(), &mut tree);
    let denies = deny::resolve(caller, policy, &tree)?;
    let guards = git::protect(caller, &repositories, &mut tree)?;
    grants::protect_own_files(caller, policy, &request.host_outputs, &mut tree);

    let mut env = environment::from_policy(policy);
    let command = command::add(caller, policy, &request, &mut env, &mut tree)?;
    if !request.lenient {
        denies.spare(&command.program)?;
    }

    let egress = network::add(
        caller,
        policy,
        &command.args,
        request.broker,
        request.review.is_none(),
        &mut env,
        &mut tree,
    )?;
    let (listen, egress) = egress.map(|egress| (egress.listen, egress.config)).unzip();
    furnish::add(caller, &mut tree);
    for (path, contents) in request.files {
        tree.insert(path, Kind::File(contents));
    }
    let (cwd, ungranted_cwd) = furnish::working_directory(caller, request.cwd, &denies, &mut tree)?;
    let masked = denies.apply(caller, &mut tree);
    if !request.lenient {
        git::check_history(caller, &masked, &tree)?;
    }
    let uses_git = !repositories.is_empty()
        || command.program.path.ends_with("git")
        || tree.has_writable_directory();
    let home = caller.resolve(&caller.home).map_or(caller.home.clone(), |home| home.path);
    let global = home.join(".gitconfig");
    let is_private = matches!(tree.cover(&global), Some((_, Kind::Private { .. })));
    if policy.git.settings && uses_git && is_private && !tree.links(&global) {
        let text = git::carry_settings(caller, &denies, &mut env, &mut tree)?;
        if !text.is_empty() {
            tree.insert(global, Kind::File(text));
        }
    }
    environment::complete(caller, &cwd, &mut env, &mut tree);

    let conditions = Conditions {
        landlock_holds_sockets: landlock_abi >= SOCKET_ABI,
        execution_limited: policy.execute.is_some(),
        shared_tree: tree.directories().any(|(path, host)| host.write && is_setgid(caller, path))
            && !caller.is_real_root(),
    };
    let syscalls = Table::new(&policy.syscalls, conditions, Arch::NATIVE);
    let filter = syscalls::compile(&syscalls);
    if filter.len() > libc::BPF_MAXINSNS as usize {
        return Err(Error::LongFilter(filter.len()));
    }
    let cgroup = if request.lenient {
        None
    } else {
        cgroup::plan(caller, policy, request.isolation, &tree)?
    };
    let mut plan = Plan {
        nodes: tree.nodes(),
        held: tree.held_directories(),
        program: command.program.path,
        args: command.args,
        env: env.into_iter().collect(),
        cwd,
        keep_fds: request.keep_fds,
        loopback: policy.network.loopback || egress.is_some(),
        listen: listen.unwrap_or_default(),
        shared: None,
        landlock_abi,
        filter,
        limits: limits(policy, cgroup.as_ref()),
        cgroup,
        alone: None,
    };
    if request.isolation == Isolation::Landlock && !request.lenient {
        // A review reads the tree as the policy has it.
        let mut copy = request.review.map(|_| plan.clone());
        alone::adapt(caller, policy, &tree, copy.as_mut().unwrap_or(&mut plan))?;
    }
    Ok(Prepared {
        plan,
        tree,
        syscalls,
        conditions,
        pin: command.pin,
        ungranted_cwd,
        guards,
        egress,
    })
}

/// For a command with no sandbox: the variables that the policy names, and what serves `broker`.
pub fn unconfined(
    caller: &Caller,
    policy: &Policy,
    args: &[OsString],
    broker: Option<egress::Broker>,
) -> Result<(Environment, Option<egress::Config>), Error> {
    let mut env = environment::from_policy(policy);
    let egress = network::add(caller, policy, args, broker, true, &mut env, &mut Tree::new(false))?;
    Ok((env, egress.map(|egress| egress.config)))
}

/// Refuses a policy that this host cannot hold, or under which nothing could run.
fn check_host(policy: &Policy, abi: u8) -> Result<(), Error> {
    if let Some(least) = policy.landlock_abi.as_ref().filter(|least| least.value > abi) {
        return Err(Error::OldLandlock {
            origin: least.origin.clone(),
            needed: least.value,
            found: abi,
        });
    }
    let opted_in = policy.syscalls.allows(syscalls::groups::UNIX_SOCKET);
    if let Some(rule) = policy.connect.first().filter(|_| abi < SOCKET_ABI && !opted_in) {
        return Err(Error::SocketsNotHeld { origin: rule.origin.clone(), abi });
    }

    match ["execve", "exit_group"].into_iter().find(|call| !policy.syscalls.allows(call)) {
        Some(call) => Err(Error::CannotStart(call)),
        None => Ok(()),
    }
}

fn is_setgid(caller: &Caller, path: &Path) -> bool {
    caller
        .existing(path)
        .and_then(|found| found.about)
        .is_some_and(|about| about.mode() & 0o2000 != 0)
}

fn check_kept(fd: RawFd) -> Result<(), Error> {
    let refuse = |problem| Err(Error::KeptDescriptor { fd, problem });
    if fd < 3 {
        return refuse("is a standard stream, which the command has anyway; leave the flag out");
    }
    let Ok(file) = sys::inherited(fd) else { return refuse("is not open; open it in the caller") };
    let is_directory =
        fstat(&file).is_ok_and(|about| about.st_mode & libc::S_IFMT == libc::S_IFDIR);
    if is_directory || fcntl(&file, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_PATH != 0)
    {
        return refuse("leads into the host's tree, past every mount; grant the path instead");
    }
    Ok(())
}

fn limits(policy: &Policy, cgroup: Option<&Cgroup>) -> Limits {
    let limits = policy.limits;
    Limits {
        timeout: limits.timeout_s.map(|seconds| Duration::from_secs_f64(seconds.0)),
        stdout_bytes: limits.max_stdout_bytes,
        stderr_bytes: limits.max_stderr_bytes,
        cpu_seconds: limits.cpu_time_s.map(u64::from),
        file_bytes: limits.max_file_bytes,
        open_files: limits.max_open_files.map(u64::from),
        processes: limits
            .max_processes
            .map(u64::from)
            .filter(|_| cgroup.is_none_or(|cgroup| cgroup.processes.is_none())),
        // The kernel rounds the size up, and takes one that wraps round to zero for no limit.
        private_bytes: limits
            .max_private_bytes
            .map_or(format::Limits::PRIVATE_BYTES, u64::from)
            .min(1 << 60),
    }
}
