//! Resolves a Policy against this host into the Plan that the launcher enforces.

pub mod cgroup;
mod command;
mod deny;
mod environment;
mod error;
mod fifos;
mod git;
mod grants;
mod home;
mod kept;
pub mod landlock_only;
mod network;
mod parents;
mod private;
mod sealed;
mod search_path;
mod synthetic;
mod tree;
mod version_manager;
mod working_directory;

pub use deny::Denies;
pub use environment::Environment;
pub use error::Error;
pub(crate) use git::GitSettings;
#[cfg(any(test, feature = "fuzz"))]
pub use git::fuzz_git;
pub(crate) use git::index as git_index;
pub use git::{Blocked, GitDirectories, Guards};
pub(crate) use git::{HIDDEN_SECRET, Obeyed, excludes, object_stores, redact_config, redact_urls};
pub use grants::check_output;
pub use home::{Home, PRIVATE_HOME};
pub use landlock_only::Isolation;
pub use network::{OWN_BROKER, origin_of, placeholder};
pub use sealed::{Draft, Sealed};
pub use search_path::REFUSALS;
pub use tree::Tree;
pub use working_directory::UNGRANTED;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::binary::{Coverage, Digest};
use crate::host::{Caller, Resolved};
use crate::policy::syscalls::{self, Arch, Conditions, Table};
use crate::policy::{Policy, format};
use launcher::hooks;
use launcher::plan::{Cgroup, Kind, Limits, Plan};

/// From this ABI on, Landlock governs connecting to named Unix sockets.
pub const SOCKET_ABI: u8 = 9;

/// Where the sandbox has files of its own.
const OWN: &str = "/.safe-cli";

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
    /// The caller will look at what the command leaves in its private home.
    pub inspects_leftovers: bool,
    /// The command is the git that safe-cli runs for itself. It may write in our cache, and the
    /// repositories that it works on need no guard.
    pub is_own_git: bool,
    /// The caller needs a descriptor of the private home while the command runs.
    pub shares_home: bool,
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
    pub home: Home,
    /// The paths from the host's home that a private or kept home has under the same name.
    pub home_links: BTreeSet<PathBuf>,
    pub denies: Denies,
    pub guards: Guards,
    /// What is to serve the Plan's listening sockets.
    pub egress: Option<egress::Config>,
}

pub fn prepare(caller: &Caller, policy: &Policy, request: Request) -> Result<Sealed, Error> {
    resolve(caller, policy, request, None).map(Sealed)
}

/// `work_tree` is granted and free of links, and the command will get a copy of it.
pub(crate) fn draft(
    caller: &Caller,
    policy: &Policy,
    request: Request,
    work_tree: &Path,
) -> Result<Draft, Error> {
    resolve(caller, policy, request, Some(work_tree)).map(Draft)
}

fn resolve(
    caller: &Caller,
    policy: &Policy,
    request: Request,
    workspace: Option<&Path>,
) -> Result<Prepared, Error> {
    let landlock_abi = request.review.map_or_else(launcher::usable_abi, Ok)?;
    if !request.lenient {
        check_host(policy, landlock_abi)?;
    }

    let is_real = request.review.is_none();
    if is_real {
        home::create_kept(caller, policy)?;
    }
    let mut tree = Tree::new(policy.execute.is_none());
    grants::add(caller, policy, request.lenient || request.is_own_git, &mut tree)?;
    private::add(caller, policy, &mut tree)?;
    let home = Home::add(caller, policy, &mut tree);
    let (mut repositories, mut guards) = (Vec::new(), Guards::default());
    if !request.is_own_git {
        repositories = git::find(caller, policy, request.cwd.as_deref(), workspace, &mut tree);
        let copied = git::Copied::of(caller, workspace, &tree);
        guards = git::protect(caller, &repositories, &copied, &mut tree)?;
    }
    if request.isolation == Isolation::Landlock {
        guards.unmount_nested(&mut tree);
    }
    grants::protect_own_files(caller, policy, &request.host_outputs, &mut tree);

    let mut env = environment::from_policy(policy);
    let start = caller.resolve(request.cwd.as_deref().unwrap_or(Path::new(".")));
    let start = start.map_or(UNGRANTED.into(), |found| found.path);
    let command = command::add(caller, policy, &request, &start, &mut env, &mut tree)?;
    let denies = deny::resolve(caller, policy, &tree)?;
    if !request.lenient {
        denies.check(caller, policy, &command.program, &tree)?;
    }

    let egress =
        network::add(caller, policy, &command.args, request.broker, is_real, &mut env, &mut tree)?;
    let (listen, egress) = egress.map(|egress| (egress.listen, egress.config)).unzip();
    synthetic::add(caller, home.path(caller), &mut tree);
    for (path, contents) in request.files {
        tree.insert(path, Kind::File(contents));
    }
    let cgroup = if request.lenient {
        None
    } else {
        cgroup::plan(caller, policy, request.isolation, &tree)?
    };
    let limited_cgroup = cgroup::show_limits(cgroup.as_ref(), &mut tree);
    let uses_git = !repositories.is_empty()
        || command.program.path.ends_with("git")
        || tree.has_writable_directory();
    if policy.git.settings && uses_git {
        let text = git::carry_settings(caller, &repositories, &denies, &mut env, &mut tree)?;
        home.add_git_settings(caller, text, &mut env, &mut tree);
    }

    // Nothing is granted from here on.
    denies.apply(caller, &mut tree);
    if request.isolation == Isolation::Full {
        grants::mask_workspaces(caller, &mut tree);
    }
    guards.note_readable(&tree);
    if !request.lenient {
        git::check_history(caller, &denies.all().collect::<Vec<_>>(), &tree)?;
    }
    search_path::add(caller, &start, &mut env, &mut tree);
    let home_links = home.link_grants(caller, policy, is_real, &mut tree)?;
    let cwd = working_directory::add(caller, request.cwd.as_deref(), &denies, &mut tree)?;
    private::seal_parents(caller, &mut tree);
    if request.isolation == Isolation::Full && !request.is_own_git {
        let above = cwd.ungranted.as_ref().unwrap_or(&cwd.path);
        parents::add_ungranted(caller, policy, above, &mut tree);
    }
    cwd.add_links(caller, &mut tree);
    if request.isolation == Isolation::Full {
        fifos::mask(caller, policy, &mut tree);
    }
    environment::complete(caller, home.path(caller), &cwd.path, &mut env);
    let mut inspected = Vec::new();
    if request.inspects_leftovers && !hooks::without("mounts") {
        inspected.extend((home == Home::Private).then(|| PRIVATE_HOME.into()));
        inspected.extend(private::parents_of_write_grants(&tree).into_iter().map(OsString::from));
    }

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
    let mut nodes = tree.nodes();
    let lists_root = parents::choose_listing(caller, policy, &cwd.path, &tree, &mut nodes);
    let mut plan = Plan {
        nodes,
        held: tree.held_directories(),
        overlays: Default::default(),
        program: command.program.path,
        args: command.args,
        env: env.into_iter().collect(),
        lists_root,
        cwd: cwd.path,
        keep_fds: kept::plan(&request.keep_fds, policy, &tree, request.isolation, landlock_abi)?,
        loopback: policy.network.loopback || egress.is_some(),
        listen: listen.unwrap_or_default(),
        shared: request.shares_home.then(|| PRIVATE_HOME.into()),
        inspected,
        landlock_abi,
        filter,
        limits: limits(policy, cgroup.as_ref()),
        cgroup,
        landlock_only: None,
    };
    if request.isolation == Isolation::Landlock && !request.lenient {
        // A review reads the tree as the policy has it.
        let mut copy = request.review.map(|_| plan.clone());
        landlock_only::adapt(
            caller,
            policy,
            &tree,
            limited_cgroup,
            copy.as_mut().unwrap_or(&mut plan),
        )?;
    }
    Ok(Prepared {
        plan,
        tree,
        syscalls,
        conditions,
        pin: command.pin,
        ungranted_cwd: cwd.ungranted,
        home,
        home_links,
        denies,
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
