//! An OCI seccomp profile, as Docker and Podman have them, read for a process with no capability.

use std::collections::BTreeMap;

use nix::errno::Errno;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::rules::UPPER;
use super::{Arch, Case, Decision, Test, Verdict};
use crate::jsonc::Format;

/// For one call. Ranges take a case for each bit, and the kernel takes 4,096 instructions.
const MAX_CASES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a seccomp profile")]
#[allow(dead_code, reason = "some keys say nothing that we need")]
pub struct Document {
    default_action: Action,
    default_errno_ret: Option<u16>,
    default_errno: Option<IgnoredAny>,
    /// A call through any other ABI is killed, whatever these say.
    architectures: Option<IgnoredAny>,
    arch_map: Option<IgnoredAny>,
    flags: Option<IgnoredAny>,
    syscalls: Option<Vec<Entry>>,
}

impl Format for Document {
    const NAME: &str = "seccomp profile";
    const VERSION: u64 = 1;
    const LEAST: &str = r#"{"defaultAction": "SCMP_ACT_ERRNO"}"#;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
#[allow(dead_code, reason = "some keys say nothing that we need")]
struct Entry {
    names: Option<Vec<String>>,
    name: Option<String>,
    action: Action,
    errno_ret: Option<u16>,
    errno: Option<IgnoredAny>,
    args: Option<Vec<Comparison>>,
    includes: Option<Filter>,
    excludes: Option<Filter>,
    comment: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
enum Action {
    #[serde(rename = "SCMP_ACT_ALLOW", alias = "SCMP_ACT_LOG")]
    Allow,
    /// We refuse a call, and never kill or signal for it.
    #[serde(rename = "SCMP_ACT_ERRNO", alias = "SCMP_ACT_KILL", alias = "SCMP_ACT_KILL_PROCESS")]
    #[serde(alias = "SCMP_ACT_KILL_THREAD", alias = "SCMP_ACT_TRAP", alias = "SCMP_ACT_TRACE")]
    Refuse,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
struct Filter {
    arches: Option<Vec<String>>,
    caps: Option<Vec<String>>,
    min_kernel: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
struct Comparison {
    index: u8,
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: Operator,
}

#[derive(Clone, Copy, Deserialize)]
enum Operator {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_NE")]
    Unequal,
    #[serde(rename = "SCMP_CMP_LT")]
    Below,
    #[serde(rename = "SCMP_CMP_LE")]
    AtMost,
    #[serde(rename = "SCMP_CMP_GT")]
    Above,
    #[serde(rename = "SCMP_CMP_GE")]
    AtLeast,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    Masked,
}

#[derive(Debug)]
pub struct Profile {
    /// For x86-64 and aarch64, by name. Names that neither has are never asked for.
    cases: [BTreeMap<String, Vec<Case>>; 2],
    otherwise: Verdict,
}

impl TryFrom<Document> for Profile {
    type Error = String;

    fn try_from(document: Document) -> Result<Self, String> {
        let otherwise = document.default_action.verdict(document.default_errno_ret);
        let mut cases: [BTreeMap<String, Vec<Case>>; 2] = Default::default();
        for entry in document.syscalls.unwrap_or_default() {
            let (verdict, ways) = (entry.action.verdict(entry.errno_ret), entry.ways()?);
            for (cases, _) in
                cases.iter_mut().zip(["amd64", "arm64"]).filter(|(_, arch)| entry.applies(arch))
            {
                for name in entry.names.iter().flatten().chain(&entry.name) {
                    let all = cases.entry(name.clone()).or_default();
                    all.extend(ways.iter().map(|tests| Case {
                        tests: tests.clone(),
                        verdict,
                        by: None,
                    }));
                    if all.len() > MAX_CASES {
                        return Err(too_many());
                    }
                }
            }
        }
        // Where rules disagree, the refusal wins.
        cases
            .iter_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(|all| all.sort_by_key(|case| case.verdict == Verdict::Allow));
        Ok(Self { cases, otherwise })
    }
}

impl Profile {
    pub fn decide(&self, name: &str, arch: Arch) -> Decision {
        let cases = self.cases[usize::from(arch == Arch::Aarch64)].get(name);
        Decision { cases: cases.cloned().unwrap_or_default(), otherwise: self.otherwise }.trimmed()
    }
}

impl Action {
    fn verdict(self, errno: Option<u16>) -> Verdict {
        let known = errno
            .map(|errno| Errno::from_raw(errno.into()))
            .filter(|&errno| errno != Errno::UnknownErrno);
        match self {
            Self::Allow => Verdict::Allow,
            Self::Refuse => Verdict::Refuse(known.unwrap_or(Errno::EPERM)),
        }
    }
}

impl Entry {
    fn applies(&self, arch: &str) -> bool {
        let names_us = |arches: &Vec<String>| arches.iter().any(|name| name == arch);
        let included = self.includes.as_ref().is_none_or(|only| {
            only.arches.as_ref().is_none_or(|arches| arches.is_empty() || names_us(arches))
                && only.caps.as_ref().is_none_or(Vec::is_empty)
                && only.min_kernel.as_deref().is_none_or(kernel_is_at_least)
        });
        let excluded = self.excludes.as_ref().is_some_and(|not| {
            not.arches.as_ref().is_some_and(names_us)
                || not.min_kernel.as_deref().is_some_and(kernel_is_at_least)
        });
        included && !excluded
    }

    /// The lists of tests, any one of which makes the entry match.
    fn ways(&self) -> Result<Vec<Vec<Test>>, String> {
        let all = self.args.as_deref().unwrap_or_default();
        if all.iter().any(|comparison| comparison.index >= UPPER) {
            return Err("an argument's \"index\" is from 0 to 5".into());
        }
        // As runc reads them, two comparisons of one argument make each a rule of its own.
        if all
            .iter()
            .enumerate()
            .any(|(at, one)| all[..at].iter().any(|other| other.index == one.index))
        {
            return Ok(all.iter().flat_map(Comparison::ways).collect());
        }
        all.iter().try_fold(vec![Vec::new()], |so_far, comparison| {
            let more = comparison.ways();
            let both = so_far
                .iter()
                .flat_map(|tests| more.iter().map(move |more| [&tests[..], more].concat()));
            Some(both.collect::<Vec<_>>())
                .filter(|ways| ways.len() <= MAX_CASES)
                .ok_or_else(too_many)
        })
    }
}

impl Comparison {
    fn ways(&self) -> Vec<Vec<Test>> {
        let halves = |mask: u64, value: u64| -> Vec<Test> {
            let half = |(offset, shift): (u8, u32)| Test {
                argument: self.index + offset,
                mask: (mask >> shift) as u32,
                value: (value >> shift) as u32,
                equal: true,
            };
            [(0, 0), (UPPER, 32)].map(half).into_iter().filter(|test| test.mask != 0).collect()
        };
        // Another number first differs from ours at some bit, and that bit says which is larger.
        let differing = |ours: u64| {
            let bits = (0..64).filter(move |bit| self.value >> bit & 1 == ours);
            bits.map(|bit| halves(u64::MAX << bit, (self.value >> bit ^ 1) << bit))
        };
        let equal = || halves(u64::MAX, self.value);
        match self.op {
            Operator::Equal => vec![equal()],
            Operator::Masked => vec![halves(self.value, self.value_two & self.value)],
            Operator::Unequal => {
                equal().into_iter().map(|test| vec![Test { equal: false, ..test }]).collect()
            }
            Operator::Below => differing(1).collect(),
            Operator::AtMost => differing(1).chain([equal()]).collect(),
            Operator::Above => differing(0).collect(),
            Operator::AtLeast => differing(0).chain([equal()]).collect(),
        }
    }
}

fn too_many() -> String {
    format!("its comparisons come to over {MAX_CASES} cases for one call; use fewer ranges")
}

fn kernel_is_at_least(least: &str) -> bool {
    let numbers = |text: &str| {
        text.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>()
    };
    numbers(&std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default())
        >= numbers(least)
}
