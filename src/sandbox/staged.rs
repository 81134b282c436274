//! A Plan that is in force before its command is known.

use crate::host::{Caller, Seen};
use crate::planner::{self, Request, Sealed};
use crate::policy::Policy;
use launcher::Sandbox;
use launcher::plan::{Kind, Node, Plan};

/// The system calls that a sandbox makes under the policy's filter while it waits for its command.
const TO_WAIT: [&str; 5] = ["brk", "mmap", "munmap", "read", "recvmsg"];

pub struct Staged {
    plan: Plan,
    /// A mount over a file of the host's goes when that file is replaced.
    covered: Seen,
}

impl Staged {
    /// Builds the sandbox that `request` would get now. `None` leaves any error to a new launch.
    pub fn build(
        caller: &Caller,
        policy: &Policy,
        request: Request,
        sandbox: &mut Sandbox,
    ) -> Option<Self> {
        if !TO_WAIT.iter().all(|call| policy.syscalls.allows(call)) {
            return None;
        }
        let sealed = planner::prepare(caller, policy, request).ok()?;
        let staged = Self::new(sealed.plan.clone());
        sandbox.stage(&sealed.plan).ok()?;
        Some(staged)
    }

    fn new(plan: Plan) -> Self {
        let caller = Caller::current();
        let covers = plan.nodes.iter().filter(|node| !node.create).chain(&plan.held);
        covers
            .filter(|node| !node.path.starts_with("/proc"))
            .for_each(|node| _ = caller.resolve(&node.path));
        Self { plan, covered: caller.seen() }
    }

    /// Whether `sealed` would make this very sandbox now.
    pub fn is_for(&self, sealed: &Sealed) -> bool {
        let Plan {
            nodes,
            held,
            overlays,
            program: _,
            args: _,
            env,
            cwd,
            lists_root,
            keep_fds,
            loopback,
            listen,
            shared,
            inspected,
            landlock_abi,
            filter,
            limits,
            cgroup,
            landlock_only,
        } = &sealed.plan;
        let own = &self.plan;
        let all_same = |these: &[Node], those: &[Node]| {
            these.len() == those.len() && these.iter().zip(those).all(is_same)
        };
        all_same(nodes, &own.nodes)
            && all_same(held, &own.held)
            && (env, cwd, keep_fds, loopback, listen, shared)
                == (&own.env, &own.cwd, &own.keep_fds, &own.loopback, &own.listen, &own.shared)
            && (landlock_abi, filter, limits, cgroup)
                == (&own.landlock_abi, &own.filter, &own.limits, &own.cgroup)
            && (lists_root, inspected, overlays) == (&own.lists_root, &own.inspected, &own.overlays)
            && landlock_only.is_none()
            && self.covered.is_current()
    }
}

/// A mount shows a file's changes, so only one that is pinned must have none.
fn is_same((one, other): (&Node, &Node)) -> bool {
    let is_same_kind = match (&one.kind, other.kind.clone()) {
        (Kind::Bind(one), Kind::Bind(mut other))
            if !one.pinned && one.stamp.id == other.stamp.id =>
        {
            other.stamp = one.stamp;
            *one == other
        }
        (one, other) => *one == other,
    };
    is_same_kind
        && (one.path.as_os_str(), one.create, &one.source)
            == (other.path.as_os_str(), other.create, &other.source)
}
