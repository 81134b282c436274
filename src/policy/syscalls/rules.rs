//! What each system call number gets, and the tests on its arguments.

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP, NETLINK_ROUTE, SOCK_DGRAM,
    SOCK_SEQPACKET, SOCK_STREAM,
};
use nix::errno::Errno::{self, EACCES, EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};

use super::groups::{
    NEW_PROCESS, NEW_THREAD, SETID_MODE, UNFILTERABLE, UNIX_SOCKET, WITH_FALLBACK,
};
use super::{Arch, Selection};

const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// O_CREAT, and the bit of O_TMPFILE that O_DIRECTORY lacks. The same on both architectures.
const CREATING: i32 = 0o100 | 0o2000_0000;
/// TIOCSTI and TIOCLINUX type into a terminal, TIOCSETD loads a line discipline, and TIOCCONS takes
/// the console.
const TERMINAL_REQUESTS: [i32; 4] = [0x5412, 0x541c, 0x5423, 0x541d];
/// PER_LINUX32, UNAME26 and ADDR_NO_RANDOMIZE. Others would make readable memory executable.
const PLAIN_PERSONALITIES: i32 = 0x8 | 0x2_0000 | 0x4_0000;

/// What the rest of the Plan means for the filter.
#[derive(Debug, Clone, Copy)]
pub struct Conditions {
    /// Landlock can keep the host's Unix sockets out of reach, so the sandbox may have its own.
    pub landlock_holds_sockets: bool,
    /// Only listed files may run, and a memory file is on no mount that could stop it.
    pub execution_limited: bool,
    /// An ordinary user works in a setgid directory, where every `chmod` of a directory repeats the bit.
    pub shared_tree: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Allow,
    Refuse(Errno),
    /// Init answers. No policy gives this.
    Ask,
}

/// The first case whose tests all pass decides.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub cases: Vec<Case>,
    pub otherwise: Verdict,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Case {
    pub tests: Vec<Test>,
    pub verdict: Verdict,
    /// The use that decides this case, where a policy can.
    pub by: Option<&'static str>,
}

/// Added to an argument's index, it names the upper half.
pub const UPPER: u8 = 6;

/// Compares 32 bits of an argument. The kernel ignores the upper half of each that our guards test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Test {
    pub argument: u8,
    pub mask: u32,
    pub value: u32,
    pub equal: bool,
}

/// The decision for every number, indexed by it. Numbers past the end get ENOSYS, x32's among them.
#[derive(Debug, Clone)]
pub struct Table {
    pub arch: Arch,
    pub decisions: Vec<Decision>,
}

impl Table {
    pub fn new(selection: &Selection, conditions: Conditions, arch: Arch) -> Self {
        let mut decisions = Vec::with_capacity(512);
        for (number, name) in arch.calls() {
            decisions.resize(number as usize, always(Verdict::Refuse(ENOSYS)));
            let theirs = selection.profiles.iter().map(|(_, profile)| profile.decide(name, arch));
            decisions.push(theirs.fold(decide(name, selection, conditions), Decision::and));
        }
        Self { arch, decisions }
    }

    /// The verdict on one call, and the case that gave it.
    pub fn judge(&self, number: u32, args: &[u64; 6]) -> (Verdict, Option<&Case>) {
        self.decisions
            .get(number as usize)
            .map_or((Verdict::Refuse(ENOSYS), None), |decision| decision.judge(args))
    }
}

impl Test {
    pub fn passes(&self, args: &[u64; 6]) -> bool {
        let half = args[usize::from(self.argument % UPPER)] >> (32 * (self.argument / UPPER));
        (half as u32 & self.mask == self.value) == self.equal
    }
}

impl Decision {
    pub fn judge(&self, args: &[u64; 6]) -> (Verdict, Option<&Case>) {
        let case = self.cases.iter().find(|case| case.tests.iter().all(|test| test.passes(args)));
        (case.map_or(self.otherwise, |case| case.verdict), case)
    }

    pub fn can_allow(&self) -> bool {
        let is_reached = self.cases.last().is_none_or(|last| !last.tests.is_empty());
        let mut verdicts =
            self.cases.iter().map(|case| case.verdict).chain(is_reached.then_some(self.otherwise));
        verdicts.any(|verdict| verdict == Verdict::Allow)
    }

    /// Asks `other` about whatever this one allows.
    fn and(self, other: Self) -> Self {
        let last =
            |decision: &Self| Case { tests: Vec::new(), verdict: decision.otherwise, by: None };
        let mut cases = Vec::new();
        for ours in self.cases.iter().chain([&last(&self)]) {
            let both = |theirs: &Case| Case {
                tests: [&ours.tests[..], &theirs.tests].concat(),
                verdict: theirs.verdict,
                by: ours.by.filter(|_| theirs.verdict == Verdict::Allow),
            };
            match ours.verdict {
                Verdict::Allow => cases.extend(other.cases.iter().chain([&last(&other)]).map(both)),
                _ => cases.push(ours.clone()),
            }
        }
        Self { cases, ..self }.trimmed()
    }

    /// Without the cases that nothing reaches, or that change nothing.
    pub(super) fn trimmed(mut self) -> Self {
        if let Some(last) = self.cases.iter().position(|case| case.tests.is_empty()) {
            self.otherwise = self.cases[last].verdict;
            self.cases.truncate(last + 1);
        }
        while self
            .cases
            .pop_if(|case| case.verdict == self.otherwise && case.by.is_none())
            .is_some()
        {}
        self
    }
}

fn decide(name: &str, selection: &Selection, conditions: Conditions) -> Decision {
    let allowed = match name {
        "clone" => selection.admits(NEW_THREAD) || selection.admits(NEW_PROCESS),
        "memfd_create" if conditions.execution_limited => false,
        _ => selection.admits(name),
    };
    if !allowed {
        let falls_back =
            WITH_FALLBACK.contains(&name) || UNFILTERABLE.iter().any(|(call, _)| *call == name);
        return always(Verdict::Refuse(if falls_back { ENOSYS } else { EPERM }));
    }

    let allow = |tests: &[Test]| Case { tests: tests.into(), verdict: Verdict::Allow, by: None };
    let refuse = |tests: &[Test], errno| Case { verdict: Verdict::Refuse(errno), ..allow(tests) };
    let by_use = |tests: &[Test], used: &'static str, errno| {
        let implied =
            used == UNIX_SOCKET && conditions.landlock_holds_sockets && !selection.denies(used);
        let case =
            if implied || selection.admits(used) { allow(tests) } else { refuse(tests, errno) };
        Case { by: Some(used), ..case }
    };
    let setid_bits = if conditions.shared_tree { 0o4000 } else { 0o6000 };
    let setid = |tests: &[Test]| vec![by_use(tests, SETID_MODE, EPERM)];
    let socket_type = |kind| Test { mask: 0xf, ..is(1, kind) };

    let mut cases = match name {
        "clone" => vec![
            refuse(&[has_any(0, NEW_NAMESPACES)], EPERM),
            by_use(&[has_any(0, libc::CLONE_THREAD)], NEW_THREAD, EPERM),
            by_use(&[], NEW_PROCESS, EPERM),
        ],
        "unshare" => {
            vec![refuse(
                &[has_any(0, !(libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SYSVSEM))],
                EPERM,
            )]
        }
        "ioctl" => TERMINAL_REQUESTS.map(|request| refuse(&[is(1, request)], EPERM)).into(),
        // Init is the same user, so the kernel would let its limits be lowered.
        "prlimit64" => vec![refuse(&[is(0, 1)], EPERM)],
        "personality" => vec![refuse(&[is_not(0, -1), has_any(0, !PLAIN_PERSONALITIES)], EPERM)],
        "socket" => vec![
            by_use(&[is(0, AF_UNIX)], UNIX_SOCKET, EACCES),
            allow(&[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)]),
            refuse(&[is_not(0, AF_INET), is_not(0, AF_INET6)], EAFNOSUPPORT),
            refuse(
                &[is_not(2, 0), is_not(2, IPPROTO_TCP), is_not(2, IPPROTO_UDP)],
                EPROTONOSUPPORT,
            ),
            allow(&[socket_type(SOCK_STREAM)]),
            allow(&[socket_type(SOCK_DGRAM)]),
            refuse(&[], EPROTONOSUPPORT),
        ],
        // One end of a datagram pair can still send to any named socket.
        "socketpair" => vec![
            refuse(&[is_not(0, AF_UNIX)], EAFNOSUPPORT),
            allow(&[socket_type(SOCK_STREAM)]),
            allow(&[socket_type(SOCK_SEQPACKET)]),
            by_use(&[], UNIX_SOCKET, EACCES),
        ],
        "chmod" | "fchmod" | "creat" | "mknod" => setid(&[has_any(1, setid_bits)]),
        "fchmodat" | "fchmodat2" | "mknodat" => setid(&[has_any(2, setid_bits)]),
        "open" => setid(&[has_any(1, CREATING), has_any(2, setid_bits)]),
        "openat" => setid(&[has_any(2, CREATING), has_any(3, setid_bits)]),
        _ => Vec::new(),
    };
    // A call with no test left is one that the kernel can let through without running the filter.
    while cases.pop_if(|case| case.verdict == Verdict::Allow).is_some() {}
    Decision { cases, otherwise: Verdict::Allow }
}

pub(super) fn always(verdict: Verdict) -> Decision {
    Decision { cases: Vec::new(), otherwise: verdict }
}

pub(super) fn is(argument: u8, value: i32) -> Test {
    Test { argument, mask: u32::MAX, value: value as u32, equal: true }
}

pub(super) fn is_not(argument: u8, value: i32) -> Test {
    Test { equal: false, ..is(argument, value) }
}

pub(super) fn has_any(argument: u8, bits: i32) -> Test {
    Test { mask: bits as u32, ..is_not(argument, 0) }
}
