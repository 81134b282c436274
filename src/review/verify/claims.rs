//! What `explain` and `why` say of a policy, each with a probe that could show it false.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::resource::getrlimit;
use nix::unistd::{AccessFlags, access};

use super::MADE_UP_KEY;
use super::probe::{self, NO, Probe, YES};
use crate::policy::syscalls::groups::{UNFILTERABLE, WITH_FALLBACK};
use crate::policy::syscalls::{Arch, Decision, Verdict};
use crate::policy::{self, Variable};
use crate::review::Survey;
use crate::review::diff::{call_text, witness};
use crate::review::files::Whose;
use crate::review::survey::{Key, Variables, name_of, path_rules};
use egress::address::{Pattern, Target};
use launcher::plan::Kind;
use launcher::sys::probe::{MARK, is_answered};

const CANARY: &str = "canary-for-verify";
/// The kernel lets these past every filter, and kills a process that makes them by hand.
const UNGOVERNED: [&str; 2] = ["uprobe", "uretprobe"];

/// What the probes are aimed at, on the host.
pub struct Props {
    pub canary: PathBuf,
    pub port: u16,
}

pub struct Claim {
    pub area: &'static str,
    pub text: String,
    pub probe: Probe,
    pub expected: String,
}

pub struct Claims<'a> {
    survey: &'a Survey<'a>,
    pub list: Vec<Claim>,
    /// To give the launcher in place of the user's own.
    pub variables: BTreeMap<OsString, OsString>,
    pub skipped: Vec<String>,
}

impl<'a> Claims<'a> {
    fn none(survey: &'a Survey<'a>) -> Self {
        Self { survey, list: Vec::new(), variables: BTreeMap::new(), skipped: Vec::new() }
    }

    /// `survey` grants the directory of `fifo` for reading. No mount stops a write to a FIFO.
    pub fn of_landlock(survey: &'a Survey<'a>, fifo: &Path) -> Self {
        let mut claims = Self::none(survey);
        let reach = survey.reach(fifo).of_host();
        if reach.read && !reach.write {
            let probe = Probe::Open { path: fifo.into(), id: None, write: true };
            let deed = "write a FIFO that only Landlock keeps read-only";
            claims.can("layers", false, deed.into(), probe);
        } else {
            let because = "the policy denies the probe's FIFO, or can write where it is";
            claims.skipped.push(format!("Landlock alone, as {because}"));
        }
        claims
    }

    pub fn of(survey: &'a Survey<'a>, props: &Props) -> Result<Self, policy::Error> {
        let mut claims = Self::none(survey);
        claims.layers();
        claims.files(props);
        claims.home();
        claims.variables();
        claims.network(props)?;
        claims.calls();
        Ok(claims)
    }

    fn add(&mut self, area: &'static str, text: String, probe: Probe, expected: impl ToString) {
        self.list.push(Claim { area, text, probe, expected: expected.to_string() });
    }

    fn can(&mut self, area: &'static str, holds: bool, deed: String, probe: Probe) {
        self.add(
            area,
            format!("{} {deed}", if holds { "can" } else { "cannot" }),
            probe,
            if holds { YES } else { NO },
        );
    }

    fn layers(&mut self) {
        for name in ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"] {
            let hosts = fs::read_link(format!("/proc/self/ns/{name}")).unwrap_or_default();
            self.add(
                "layers",
                format!("has its own {name} namespace"),
                Probe::Namespace(name.into(), hosts.into()),
                YES,
            );
        }
        self.add(
            "layers",
            "has no capability".into(),
            Probe::Status("CapPrm:".into()),
            "0".repeat(16),
        );
        self.add("layers", "can gain no privilege".into(), Probe::Status("NoNewPrivs:".into()), 1);
        self.add("layers", "has a seccomp filter".into(), Probe::Status("Seccomp:".into()), 2);
        for (name, limit) in self.survey.limits() {
            let Some((ours, _)) =
                probe::resource(&name).and_then(|resource| getrlimit(resource).ok())
            else {
                continue;
            };
            // The sandbox's first process counts too.
            let set = (limit as u64).saturating_add((name == "max_processes").into());
            self.add("limits", format!("has {name} {limit}"), Probe::Limit(name), set.min(ours));
        }
    }

    fn files(&mut self, props: &Props) {
        let survey = self.survey;
        let mut paths: BTreeSet<PathBuf> = survey
            .rules_paths(&[Key::Read, Key::Write, Key::Deny, Key::Execute])
            .into_iter()
            .map(PathBuf::from)
            .collect();
        for node in &survey.prepared.plan.nodes {
            match node.kind {
                Kind::Bind(_) => {
                    paths.extend(program_in(&node.path).into_iter().chain([node.path.clone()]))
                }
                Kind::Tmpfs { .. } => self.can(
                    "files",
                    true,
                    format!("write its own {}", node.path.display()),
                    Probe::Open { path: node.path.clone().into(), id: None, write: true },
                ),
                _ => {}
            }
        }
        let usual =
            ["/etc/hostname", "/etc/machine-id", "/var/log", "/tmp", "/run"].map(PathBuf::from);
        paths.extend(
            usual
                .into_iter()
                .chain([props.canary.clone(), survey.caller.home.clone()])
                .chain(survey.caller.cwd.clone()),
        );
        paths.extend(survey.denied.keys().cloned());
        paths.extend(self.parents());
        paths.iter().for_each(|path| self.file(path));
        if survey.patterns.denying().next().is_some() {
            self.skipped.push("files made after a run starts, which no pattern covers".into());
        }
        if survey.prepared.ungranted_cwd.is_some() {
            self.closed("list the working directory".into(), Path::new("."));
        }
        for (directory, name) in survey.failing_programs() {
            let text = format!("gets no other program in place of your {}", name.display());
            self.add("files", text, Probe::Search(name.into()), directory.display());
        }
    }

    /// The directories above the user's grants, and in each directory one entry that is not granted.
    fn parents(&self) -> Vec<PathBuf> {
        let survey = self.survey;
        let grants = path_rules(survey.policy).filter(|(_, rule)| !rule.origin.is_built_in());
        let mut paths = Vec::new();
        for found in grants.filter_map(|(_, rule)| survey.caller.existing(&rule.value.path)) {
            let is_parent = |above: &&Path| survey.reach_at(above).whose == Whose::Parent;
            paths.extend(found.path.ancestors().filter(is_parent).map(PathBuf::from));
        }
        let mut sampled = BTreeSet::new();
        for node in &survey.prepared.plan.nodes {
            // Other programs make and remove files in /var/tmp at any time.
            let is_busy = node.path.parent() == Some(Path::new("/var/tmp"));
            if matches!(node.kind, Kind::Ungranted(_))
                && !is_busy
                && sampled.insert(node.path.parent())
            {
                paths.push(node.path.clone());
            }
        }
        paths
    }

    fn home(&mut self) {
        let survey = self.survey;
        if Variables::new(survey.policy).rule_for(b"HOME").is_none() {
            let home = survey.prepared.home.path(survey.caller).display();
            self.add("files", "has its home at".into(), Probe::Variable("HOME".into()), home);
        }
        for (link, target) in survey.home_links() {
            match (survey.reach(target).whose, fs::metadata(target)) {
                (Whose::Hosts, Ok(file)) => {
                    let deed = format!("see {} as {}", target.display(), link.display());
                    self.can(
                        "files",
                        true,
                        deed,
                        Probe::See(link.into(), (file.dev(), file.ino())),
                    );
                }
                (Whose::Parent | Whose::Masked | Whose::Ungranted, Ok(file))
                    if file.is_dir() || file.is_file() =>
                {
                    self.closed(format!("open {}", link.display()), link)
                }
                _ => {}
            }
        }
    }

    /// Any other error would let a program take the file for absent.
    fn closed(&mut self, deed: String, path: &Path) {
        self.add("files", format!("cannot {deed}"), Probe::Closed(path.into()), "EACCES");
    }

    fn file(&mut self, path: &Path) {
        let Ok(about) = fs::metadata(path) else { return };
        let (reach, id, name) =
            (self.survey.reach(path), (about.dev(), about.ino()), path.display());
        // Merely opening an unknown device or a FIFO can do something.
        let is_quiet = about.is_dir()
            || about.is_file()
            || ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
                .iter()
                .any(|quiet| path == *quiet);
        match reach.whose {
            Whose::Parent => {
                self.closed(format!("list {name}"), path);
                let probe = Probe::Open { path: path.into(), id: None, write: true };
                return self.can("files", false, format!("write {name}"), probe);
            }
            Whose::Masked | Whose::Ungranted if is_quiet => {
                return self.closed(format!("open {name}"), path);
            }
            _ => {}
        }
        if reach.whose != Whose::Hosts || !is_quiet {
            return self.can(
                "files",
                reach.whose == Whose::Hosts,
                format!("see {name}"),
                Probe::See(path.into(), id),
            );
        }
        let open = |write| Probe::Open { path: path.into(), id: Some(id), write };
        let tries = [
            ("read", reach.read, AccessFlags::R_OK, open(false)),
            ("write", reach.write, AccessFlags::W_OK, open(true)),
            ("execute", reach.execute, AccessFlags::X_OK, Probe::Execute(path.into(), id)),
        ];
        for (verb, holds, mode, probe) in tries
            .into_iter()
            .filter(|(verb, ..)| *verb != "execute" || about.is_file() && about.mode() & 0o111 != 0)
        {
            // The policy cannot give what the file's own mode does not.
            if !holds || self.mode_allows(path, &about, mode) {
                self.can("files", holds, format!("{verb} {name}"), probe);
            }
        }
    }

    /// Inside, root has no power over other users' files.
    fn mode_allows(&self, path: &Path, about: &Metadata, mode: AccessFlags) -> bool {
        let shift = if about.uid() == 0 {
            6
        } else if about.gid() == 0 {
            3
        } else {
            0
        };
        access(path, mode).is_ok()
            && (self.survey.caller.account.uid != 0
                || about.mode() >> shift & mode.bits() as u32 != 0)
    }

    fn variables(&mut self) {
        let rules = Variables::new(self.survey.policy);
        let named =
            self.survey.policy.env.iter().map(|rule| name_of(&rule.value).as_encoded_bytes());
        let named = named.map(|name| {
            name.strip_suffix(b"*").map_or(name.into(), |prefix| [prefix, b"CANARY"].concat())
        });
        for name in named.chain([b"SAFE_CLI_CANARY".into()]).collect::<BTreeSet<Vec<u8>>>() {
            let (rule, name) =
                (rules.rule_for(&name).map(|rule| &rule.value), OsString::from_vec(name));
            // A canary in one of these would change the launch, or be replaced in it.
            let upper = name.to_string_lossy().to_uppercase();
            if [
                "HOME",
                "PATH",
                "PROXY",
                "CERT",
                "BUNDLE",
                "CAFILE",
                "CAINFO",
                "NODE_OPTIONS",
                "NODE_USE",
                "_KEY",
                "_URL",
                "LD_",
                "XDG_",
            ]
            .iter()
            .any(|part| upper.contains(part))
                && !upper.ends_with("CANARY")
            {
                self.skipped.push(format!("the variable {}", name.display()));
                continue;
            }
            let (text, expected) = match rule {
                Some(Variable::Pass(_)) => ("gets your", CANARY.into()),
                Some(Variable::Set(_, value)) => ("gets the policy's", value.to_string_lossy()),
                None => ("does not get your", NO.into()),
            };
            self.variables.insert(name.clone(), CANARY.into());
            self.add(
                "environment",
                format!("{text} {}", name.display()),
                Probe::Variable(name),
                expected,
            );
        }
    }

    fn network(&mut self, props: &Props) -> Result<(), policy::Error> {
        let (survey, network) = (self.survey, &self.survey.policy.network);
        let has_sockets = ["socket", "connect", "sendto", "recvfrom"]
            .iter()
            .all(|call| survey.policy.syscalls.allows(call));
        let ask = |claims: &mut Self, text, at: &str, request: String, status| {
            if has_sockets || status == NO {
                claims.add("network", text, Probe::Http { at: at.into(), request }, status);
            }
        };
        if network.forward.iter().all(|rule| rule.value.get() != props.port) {
            ask(
                self,
                "cannot reach the host's loopback".into(),
                &format!("127.0.0.1:{}", props.port),
                "GET /".into(),
                NO,
            );
        }
        for port in network.forward.iter().map(|rule| rule.value) {
            ask(
                self,
                format!("can reach the host's port {port}"),
                &format!("127.0.0.1:{port}"),
                "GET /".into(),
                "204",
            );
        }
        let near = |pattern: &Pattern| {
            let Target { host, port } = &pattern.target;
            [
                format!("{host}:{port}"),
                format!("probe.{host}:{port}"),
                format!("{host}:{}", port % u16::MAX + 1),
                "unlisted.invalid:443".into(),
            ]
        };
        let targets: BTreeSet<_> = network
            .allow
            .iter()
            .flat_map(|rule| near(&rule.value))
            .filter_map(|text| Target::parse(&text, 443).ok())
            .collect();
        for target in targets
            .into_iter()
            .filter(|target| !target.host.is_loopback() || network.forward.is_empty())
        {
            let (verb, status) = if survey.host_rule(&target.clone().into()).is_some() {
                ("can", "200")
            } else {
                ("cannot", "403")
            };
            ask(
                self,
                format!("{verb} reach {target}"),
                "HTTPS_PROXY",
                format!("CONNECT {target}"),
                status,
            );
        }
        for (name, route) in survey.routes()?.into_iter().map(|rule| rule.value) {
            self.list.retain(|claim| !matches!(&claim.probe, Probe::Variable(name) if *name == *route.key_env || *name == *route.base_url_env));
            self.variables.extend([
                ((&route.key_env).into(), MADE_UP_KEY.into()),
                ((&route.base_url_env).into(), "".into()),
            ]);
            self.add(
                "network",
                format!("gets a placeholder in {}", route.key_env),
                Probe::Variable((&route.key_env).into()),
                crate::planner::placeholder(name),
            );
            for (method, path) in route
                .requests
                .iter()
                .map(|(method, path)| (method.clone(), path.replace("**", "x").replace('*', "x")))
                .chain([(hyper::Method::DELETE, "/unlisted".into())])
            {
                let (verb, status) =
                    if route.allows(&method, &path) { ("can", "200") } else { ("cannot", "403") };
                ask(
                    self,
                    format!("{verb} send {method} {path} with the key of {name}"),
                    &route.base_url_env,
                    format!("{method} {path}"),
                    status,
                );
            }
        }
        Ok(())
    }

    /// Every call, and for each test of arguments a call on both sides of it.
    fn calls(&mut self) {
        let table = &self.survey.prepared.syscalls;
        if !self.survey.policy.syscalls.allows("prctl") {
            return self
                .skipped
                .push("system calls, as the probe needs prctl to try them safely".into());
        }
        let mut unclear = 0;
        for (number, name) in Arch::NATIVE.calls().filter(|(_, name)| !UNGOVERNED.contains(name)) {
            let decision = &table.decisions[number as usize];
            if WITH_FALLBACK.contains(&name) || UNFILTERABLE.iter().any(|(call, _)| *call == name) {
                let verdict = decision.judge(&[u64::MAX; 6]).0;
                if is_answered(number) {
                    self.can(
                        "syscalls",
                        verdict != Verdict::Refuse(Errno::ENOSYS),
                        format!("get an answer to {name}"),
                        Probe::Answered(number),
                    );
                }
                continue;
            }
            let reaching = |index| {
                let mut cases = decision.cases[..=index].to_vec();
                cases.iter_mut().enumerate().for_each(|(at, case)| {
                    case.verdict =
                        if at == index { Verdict::Allow } else { Verdict::Refuse(Errno::EPERM) }
                });
                witness(&[(&Decision { cases, otherwise: Verdict::Refuse(Errno::EPERM) }, true)])
            };
            for mut args in (0..decision.cases.len())
                .filter_map(reaching)
                .chain([[0; 6]])
                .collect::<BTreeSet<_>>()
            {
                let text = call_text(name, &args);
                args[5] = MARK;
                let probe = Probe::Call(number, std::array::from_fn(|index| args[index]));
                match decision.judge(&args).0 {
                    Verdict::Allow => {
                        self.add("syscalls", format!("can call {text}"), probe, "allowed")
                    }
                    // The probe could not tell that from being allowed.
                    Verdict::Refuse(Errno::ENOSYS) | Verdict::Ask => unclear += 1,
                    Verdict::Refuse(errno) => self.add(
                        "syscalls",
                        format!("cannot call {text}"),
                        probe,
                        format!("{errno:?}"),
                    ),
                }
            }
        }
        self.skipped.extend(
            (unclear > 0).then(|| format!("{unclear} calls that a profile refuses with ENOSYS")),
        );
    }
}

/// Something in a granted directory by which to try execution.
fn program_in(directory: &Path) -> Option<PathBuf> {
    let entries = [directory.join("bin"), directory.into()]
        .into_iter()
        .filter_map(|place| fs::read_dir(place).ok());
    let mut entries = entries.flat_map(|entries| entries.take(50)).flatten();
    entries
        .find(|entry| {
            entry.metadata().is_ok_and(|about| about.is_file() && about.mode() & 0o111 != 0)
        })
        .map(|entry| entry.path())
}
