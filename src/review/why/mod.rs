//! One question about a policy: its answer, and the rule that decides it.

mod files;

use std::path::Path;

use serde::Serialize;

use super::diff::witness;
use super::survey::Key;
use super::{Source, Survey};
use crate::policy::Origin;
use crate::policy::syscalls::groups::{GROUPS, UNFILTERABLE};
use crate::policy::syscalls::{self, Arch, Decision, Verdict};
use egress::address::{Host, Target};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Verb {
    Read,
    Write,
    Execute,
    Connect,
    Syscall,
}

#[derive(Serialize)]
pub struct Answer {
    pub allowed: bool,
    pub rule: Source,
    pub notes: Vec<String>,
    /// Paths that the policy needs and this host lacks. The answer is for a host that has them.
    pub absent: Vec<String>,
}

impl Answer {
    fn new(allowed: bool, rule: impl Into<Source>) -> Self {
        Self { allowed, rule: rule.into(), notes: Vec::new(), absent: Vec::new() }
    }

    fn noting(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

impl Survey<'_> {
    /// `args` are those of a system call. A run that is refused neither allows nor denies anything,
    /// so that is an error.
    pub fn why(&self, verb: Verb, subject: &Path, args: &[u64]) -> Result<Answer, String> {
        if let Some(refusal) = &self.refusal {
            return Err(format!("a run is refused here: {refusal}"));
        }
        let absent = self.absent.iter().map(|rule| rule.value.path.display().to_string());
        Ok(Answer { absent: absent.collect(), ..self.answer(verb, subject, args)? })
    }

    fn answer(&self, verb: Verb, subject: &Path, args: &[u64]) -> Result<Answer, String> {
        let text = subject.to_string_lossy();
        let (answer, calls): (_, &[&str]) = match verb {
            Verb::Syscall => return self.why_call(&text, args),
            Verb::Read => (self.why_file(subject, Key::Read), &["openat", "open"]),
            Verb::Write => (self.why_file(subject, Key::Write), &["openat", "open"]),
            Verb::Execute => (self.why_file(subject, Key::Execute), &["execve", "execveat"]),
            Verb::Connect if text.starts_with(['/', '.']) => {
                (self.why_file(subject, Key::Connect), &["connect"])
            }
            Verb::Connect => (self.why_host(&Target::parse(&text, 443)?)?, &["connect"]),
        };
        let lacking =
            calls.iter().all(|call| !self.policy.syscalls.allows(call)).then_some(calls[0]);
        let lacking = lacking
            .or((verb == Verb::Connect && !self.policy.syscalls.allows("socket"))
                .then_some("socket"));
        match lacking.filter(|_| answer.allowed) {
            Some(call) => Ok(self
                .why_call(call, &[])?
                .noting(format!("it is granted, but the system call {call} is not"))),
            None => Ok(answer),
        }
    }

    fn why_host(&self, target: &Target) -> Result<Answer, String> {
        let network = &self.policy.network;
        let is_local = ["127.0.0.1", "localhost"].contains(&&*target.host.to_string());
        if let Some(rule) =
            network.forward.iter().find(|rule| is_local && rule.value.get() == target.port)
        {
            return Ok(Answer::new(true, rule).noting("the host's port is forwarded"));
        } else if let Some(rule) = self.host_rule(&target.clone().into()) {
            let answer = Answer::new(true, rule).noting("through the proxy");
            let Host::Name(name) = &target.host else { return Ok(answer) };
            return Ok(match network.resolve.get(name) {
                Some(pinned) if egress::is_public(pinned.value) => {
                    answer.noting(format!("at {}", pinned.value))
                }
                Some(pinned) => answer.noting(format!("at {}, which is not public", pinned.value)),
                None if target.host.is_loopback()
                    && self
                        .host_rule(
                            &Target { host: Host::Address([127, 0, 0, 1].into()), ..*target }
                                .into(),
                        )
                        .is_none() =>
                {
                    Answer { allowed: false, ..answer }.noting(
                        "the name leads to an address that is not public, and is not listed",
                    )
                }
                None => answer.noting("if the name leads to a public or listed address"),
            });
        }
        let routes = self.routes().map_err(|error| error.to_string())?;
        let answer = Answer::new(false, Source::ours("no rule allows this host and port"));
        Ok(match routes.iter().find(|route| route.value.1.origin.target == *target) {
            Some(route) => answer
                .noting(format!("the broker sends it the requests of the route {}", route.value.0)),
            None => answer,
        })
    }

    fn why_call(&self, name: &str, args: &[u64]) -> Result<Answer, String> {
        let members = syscalls::members(&Origin::Flag("").rule(name.into()))
            .map_err(|error| error.problem)?;
        let (table, selection) = (&self.prepared.syscalls, &self.policy.syscalls);
        if name.starts_with('@') {
            let answers = members
                .iter()
                .filter_map(|member| Some((member, self.why_call(member, &[]).ok()?)));
            let (allowed, refused): (Vec<_>, Vec<_>) =
                answers.partition(|(_, answer)| answer.allowed);
            let names: Vec<_> = refused.iter().map(|(name, _)| **name).collect();
            let (_, first) =
                refused.into_iter().chain(allowed).next().ok_or("the group is empty here")?;
            return Ok(if names.is_empty() {
                first
            } else {
                first.noting(format!("refused: {}", names.join(" ")))
            });
        }
        let call = name.split(':').next().unwrap_or(name);
        let number = Arch::NATIVE
            .calls()
            .find(|(_, known)| *known == call)
            .ok_or(format!("this architecture has no {call}"))?
            .0;
        let typical = match name {
            "clone:thread" => vec![libc::CLONE_THREAD as u64],
            "clone:process" => vec![libc::SIGCHLD as u64],
            "socket:unix" => vec![libc::AF_UNIX as u64, libc::SOCK_STREAM as u64],
            "chmod:setid" => vec![0, 0o4755],
            _ => Vec::new(),
        };
        let (args, decision) =
            (if args.is_empty() { &typical } else { args }, &table.decisions[number as usize]);
        let [allowing, refusing] = [true, false].map(|allowed| witness(&[(decision, allowed)]));
        let given = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        let (verdict, case) = table
            .judge(number, &if args.is_empty() { allowing.unwrap_or_default() } else { given });

        let allowed = verdict == Verdict::Allow;
        let named = case
            .and_then(|case| case.by)
            .filter(|_| call != name || !args.is_empty())
            .or(members.iter().copied().find(|member| selection.allows(member) == allowed))
            .unwrap_or(call);
        let profile =
            selection.profile_against(named).or(selection.profiles.first().map(|(rule, _)| rule));
        let rule = match (allowed, selection.denial_of(named), selection.grant_of(named)) {
            (true, _, Some(rule)) => Source { why: reason_of(rule), ..rule.into() },
            (true, ..) => profile
                .map_or_else(|| Source::ours("Landlock holds the host's sockets"), Source::from),
            (false, Some(rule), _) => rule.into(),
            _ => self.refusal_of(named, decision, number, &given),
        };
        let answer = Answer::new(allowed, rule);
        Ok(match (verdict, refusing.filter(|_| args.is_empty())) {
            (Verdict::Refuse(errno), _) => answer.noting(format!("it fails with {errno:?}")),
            (_, Some(example)) => answer.noting(format!(
                "some arguments are refused, as in {}",
                super::diff::call_text(call, &example)
            )),
            _ => answer,
        })
    }

    fn refusal_of(&self, name: &str, decision: &Decision, number: u32, args: &[u64; 6]) -> Source {
        let selection = &self.policy.syscalls;
        let call = Arch::NATIVE.name_of(number).unwrap_or(name);
        let objects = |profile: &Decision| profile.judge(args).0 != Verdict::Allow;
        if let Some((_, why)) = UNFILTERABLE.iter().find(|(call, _)| *call == name) {
            Source::ours(format!("no policy can allow it, because {why}"))
        } else if let Some((rule, _)) = selection
            .profiles
            .iter()
            .find(|(_, profile)| objects(&profile.decide(call, Arch::NATIVE)))
        {
            rule.into()
        } else if !selection.allows(name) {
            Source::ours("no rule allows it")
        } else if decision.can_allow() {
            Source::ours("no policy can allow these arguments")
        } else {
            Source::ours("execution is limited, and a file in memory would get round that")
        }
    }
}

/// A group has a reason of its own.
pub(super) fn reason_of(rule: &crate::policy::Rule<String>) -> Option<String> {
    rule.why
        .clone()
        .or_else(|| Some(GROUPS.iter().find(|group| group.name == rule.value)?.why.into()))
}
