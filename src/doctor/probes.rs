//! Each probe uses one layer in a process of its own, so that one failure hides no other.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sched::CloneFlags as Clone;
use nix::sys::prctl;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{getegid, geteuid, sethostname};

use super::{Check, advice};
use crate::host::{self, Caller};
use crate::planner;
use crate::policy::syscalls::{self, Arch, Conditions, Table};
use crate::policy::{Composer, Origin};
use crate::settings::Source;
use launcher::plan::HOSTNAME;
use launcher::sys;
use launcher::{self, Layer};

const NAMESPACES: [(&str, Clone); 7] = [
    ("user namespace", Clone::CLONE_NEWUSER),
    ("mount namespace", Clone::CLONE_NEWNS),
    ("network namespace", Clone::CLONE_NEWNET),
    ("pid namespace", Clone::CLONE_NEWPID),
    ("ipc namespace", Clone::CLONE_NEWIPC),
    ("uts namespace", Clone::CLONE_NEWUTS),
    ("cgroup namespace", Clone::CLONE_NEWCGROUP),
];

pub fn examine() -> Vec<Check> {
    let ids = (geteuid(), getegid());
    let inside = |flags, probe: &dyn Fn() -> nix::Result<()>| {
        apart(flags | Clone::CLONE_NEWUSER, || {
            launcher::map_user(ids).map_err(|error| error.cause()).and_then(|()| probe())
        })
    };
    let mount = |kind| sys::attach_mount(sys::new_mount(kind, &[], 0)?, AT_FDCWD, Path::new("/"));
    let loopback = || sys::set_loopback(true);

    let created = |(name, flags)| {
        check(name, Layer::Namespaces, apart(flags | Clone::CLONE_NEWUSER, || Ok(())), "created")
    };
    let mut checks = Vec::from(NAMESPACES.map(created));
    // Without a user namespace these would only repeat its failure.
    if checks[0].ok {
        let proc = inside(Clone::CLONE_NEWNS | Clone::CLONE_NEWPID, &|| mount(c"proc"));
        checks.extend([
            check(
                "mounts",
                Layer::Capabilities,
                inside(Clone::CLONE_NEWNS, &|| mount(c"tmpfs")),
                "mounted a tmpfs",
            ),
            check(
                "host name",
                Layer::Capabilities,
                inside(Clone::CLONE_NEWUTS, &|| sethostname(HOSTNAME)),
                "set",
            ),
            check("private /proc", Layer::Proc, proc, "mounted"),
            check(
                "loopback",
                Layer::Capabilities,
                inside(Clone::CLONE_NEWNET, &loopback),
                "brought up",
            ),
        ]);
    }
    let optional = |check| Check { required: false, ..check };
    checks.extend([
        landlock(),
        seccomp(),
        launch("launch", "full"),
        optional(launch("--isolation landlock", "landlock")),
        optional(cgroup()),
    ]);
    checks
}

fn landlock() -> Check {
    let abi = launcher::usable_abi().map_err(|error| error.cause());
    let denied = abi.and_then(|abi| {
        apart(Clone::empty(), || {
            prctl::set_no_new_privs()?;
            sys::enforce_landlock(launcher::Rules::new(abi, false)?.finish()?)?;
            File::open("/").map_or(Ok(()), |_| Err(Errno::EOPNOTSUPP))
        })
    });
    let abi = abi.unwrap_or(0);
    let lacks =
        advice::landlock_lacks(abi).map(|(name, instead)| format!("; no {name}: {instead}"));
    check(
        "landlock",
        Layer::Landlock,
        denied,
        &format!("ABI {abi}, refused a read{}", lacks.collect::<String>()),
    )
}

fn seccomp() -> Check {
    let caller = Caller::current();
    let mut composer = Composer::new(&caller);
    composer
        .add(Path::new("strict"), &Origin::Flag("doctor"))
        .expect("the built-in policies are valid");
    let conditions =
        Conditions { landlock_holds_sockets: false, execution_limited: true, shared_tree: false };
    let filter =
        syscalls::compile(&Table::new(&composer.finish().syscalls, conditions, Arch::NATIVE));
    let denied = apart(Clone::empty(), || {
        prctl::set_no_new_privs().and_then(|()| sys::install_filter(&filter))?;
        socket(AddressFamily::Unix, SockType::Stream, SockFlag::empty(), None)
            .map_or(Ok(()), |_| Err(Errno::EOPNOTSUPP))
    });
    check("seccomp", Layer::Seccomp, denied, "refused a call")
}

fn cgroup() -> Check {
    let mut caller = Caller::current();
    let found = Source::default().open(&mut caller).map_err(|error| error.to_string());
    let found = found.and_then(|_| planner::cgroup::find(&caller, &["cpu", "memory", "pids"]));
    let fix = found.is_err().then(|| "limits on memory and CPU need one; see docs/hosts.md".into());
    Check {
        name: "delegated cgroup",
        ok: found.is_ok(),
        required: true,
        detail: found.map_or_else(|problem| problem, |(base, _)| base.display().to_string()),
        fix,
    }
}

fn launch(name: &'static str, isolation: &str) -> Check {
    let ran = std::env::current_exe().and_then(|own| {
        Command::new(&own)
            .args(["exec", "--isolation", isolation, "--"])
            .arg(&own)
            .arg("--version")
            .stdin(Stdio::null())
            .output()
    });
    let (ok, detail) = match ran {
        Ok(ran) if ran.status.success() => (true, "ran a command under the default policy".into()),
        Ok(ran) => (
            false,
            String::from_utf8_lossy(&ran.stderr).trim().trim_start_matches("safe-cli: ").into(),
        ),
        Err(error) => (false, host::describe(&error)),
    };
    Check { name, ok, required: true, detail, fix: None }
}

/// Runs `probe` in a child, which exits with the number of its error.
fn apart(namespaces: Clone, probe: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
    sys::reset_signal(libc::SIGCHLD);
    let child = sys::fork_into(namespaces, || {
        std::process::exit(probe().err().map_or(0, |error| error as i32))
    })?;
    match sys::wait(child.as_raw(), 0)?.and_then(|(_, status)| status.code()) {
        Some(0) => Ok(()),
        // Killed, as an outer filter can do.
        code => Err(code.map_or(Errno::EPERM, Errno::from_raw)),
    }
}

fn check(name: &'static str, layer: Layer, result: nix::Result<()>, success: &str) -> Check {
    match result {
        Ok(()) => Check { name, ok: true, required: true, detail: success.into(), fix: None },
        Err(cause) => Check {
            name,
            ok: false,
            required: true,
            detail: cause.desc().into(),
            fix: advice::fix(layer, cause),
        },
    }
}
