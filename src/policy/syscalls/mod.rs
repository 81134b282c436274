//! From the system calls that a policy names to a seccomp filter.

mod filter;
pub mod groups;
pub mod landlock_only;
pub(super) mod oci;
pub mod overlay;
mod rules;

pub use filter::{ARCH, ARGUMENTS, NUMBER, compile};
pub use rules::{Case, Conditions, Decision, Table, Test, UPPER, Verdict};

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use syscalls::{aarch64, x86_64};

use self::groups::{GROUPS, NEW_PROCESS, NEW_THREAD, SETID_MODE, UNFILTERABLE, UNIX_SOCKET, USES};
use super::{Error, Rule, unknown};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("safe-cli has system call tables for x86-64 and aarch64 only");

impl Arch {
    pub const NATIVE: Self =
        if cfg!(target_arch = "x86_64") { Self::X86_64 } else { Self::Aarch64 };

    /// The kernel's `AUDIT_ARCH_*`.
    pub fn audit_id(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    pub fn name_of(self, number: u32) -> Option<&'static str> {
        match self {
            Self::X86_64 => x86_64::Sysno::new(number as usize).map(|call| call.name()),
            Self::Aarch64 => match aarch64::Sysno::new(number as usize)? {
                aarch64::Sysno::fstatat => Some("newfstatat"),
                // The crate's table includes numbers that only 32-bit kernels use.
                call => Some(call.name()).filter(|_| !(403..424).contains(&number)),
            },
        }
    }

    pub fn calls(self) -> impl Iterator<Item = (u32, &'static str)> {
        let last = x86_64::Sysno::last().id().max(aarch64::Sysno::last().id()) as u32;
        (0..=last).filter_map(move |number| Some((number, self.name_of(number)?)))
    }
}

/// The calls that a policy allows and denies, on any architecture.
#[derive(Debug, Default)]
pub struct Selection {
    allowed: Names,
    denied: Names,
    /// As written, each with whether it allows.
    pub rules: Vec<(Rule<String>, bool)>,
    /// A profile allows all that it lists, and denies all else.
    pub profiles: Vec<(Rule<PathBuf>, oci::Profile)>,
}

impl Selection {
    pub fn allow(&mut self, rule: Rule<String>) -> Result<(), Error> {
        if let Some((name, why)) = UNFILTERABLE.iter().find(|(name, _)| *name == rule.value) {
            return Err(rule
                .origin
                .error(format!("{name} cannot be allowed, because {why}; remove it")));
        }
        self.allowed.add(&members(&rule)?);
        self.rules.push((rule, true));
        Ok(())
    }

    pub fn deny(&mut self, rule: Rule<String>) -> Result<(), Error> {
        self.denied.add(&members(&rule)?);
        self.rules.push((rule, false));
        Ok(())
    }

    /// With some arguments at least, on this architecture.
    pub fn allows(&self, name: &str) -> bool {
        self.admits(name) && self.profile_against(name).is_none()
    }

    /// Before any profile has had its say. None stands in for a group that opens one of our guards.
    fn admits(&self, name: &str) -> bool {
        let is_guarded = || {
            [UNIX_SOCKET, SETID_MODE, "openat2"].contains(&name)
                || UNFILTERABLE.iter().any(|(call, _)| *call == name)
        };
        (self.allowed.contains(name) || !self.profiles.is_empty() && !is_guarded())
            && !self.denies(name)
    }

    /// The profile that refuses every use of `name`.
    pub fn profile_against(&self, name: &str) -> Option<&Rule<PathBuf>> {
        let call = name.split(':').next().unwrap_or(name);
        self.profiles
            .iter()
            .find(|(_, profile)| !profile.decide(call, Arch::NATIVE).can_allow())
            .map(|(rule, _)| rule)
    }

    pub fn denies(&self, name: &str) -> bool {
        self.denied.contains(name)
    }

    /// The rule that denies `name`, which no grant can lift.
    pub fn denial_of(&self, name: &str) -> Option<&Rule<String>> {
        self.first_for(name, false)
    }

    pub fn grant_of(&self, name: &str) -> Option<&Rule<String>> {
        self.first_for(name, true)
    }

    fn first_for(&self, name: &str, allows: bool) -> Option<&Rule<String>> {
        let mut rules = self.rules.iter().filter(|rule| rule.1 == allows).map(|(rule, _)| rule);
        rules.find(|rule| members(rule).is_ok_and(|members| members.contains(&name)))
    }
}

/// On x86-64. The crate's own parser tries each name in turn, and a launch asks some 700 times.
fn number_of(name: &str) -> Option<u32> {
    static NUMBERS: LazyLock<HashMap<&str, u32>> = LazyLock::new(|| {
        let mut numbers = HashMap::with_capacity(x86_64::Sysno::count());
        numbers.extend(Arch::X86_64.calls().map(|(number, name)| (name, number)));
        numbers
    });
    NUMBERS.get(name).copied()
}

/// A set of calls and uses, as one bit each.
#[derive(Debug, Default)]
struct Names([u64; 16]);

impl Names {
    fn bit(name: &str) -> Option<usize> {
        let call = number_of(name).map(|number| USES.len() + number as usize);
        call.or_else(|| USES.iter().position(|known| *known == name))
    }

    fn add(&mut self, names: &[&str]) {
        names
            .iter()
            .filter_map(|name| Self::bit(name))
            .for_each(|bit| self.0[bit / 64] |= 1 << (bit % 64));
    }

    fn contains(&self, name: &str) -> bool {
        Self::bit(name).is_some_and(|bit| self.0[bit / 64] >> (bit % 64) & 1 == 1)
    }
}

/// The calls and uses that a name stands for.
pub fn members(rule: &Rule<String>) -> Result<Vec<&'static str>, Error> {
    let name = &*rule.value;
    if let Some(group) = GROUPS.iter().find(|group| group.name == name) {
        return Ok(group.members().collect());
    }
    // Every call of aarch64 has the same name on x86-64.
    let call = number_of(name).and_then(|number| Arch::X86_64.name_of(number));
    match call.or(USES.into_iter().find(|known| *known == name)) {
        Some("clone") => Ok(vec![NEW_THREAD, NEW_PROCESS]),
        Some(known) => Ok(vec![known]),
        None => {
            let calls = Arch::X86_64.calls().map(|(_, name)| name);
            let valid = calls.chain(USES).chain(GROUPS.iter().map(|group| group.name));
            Err(rule.origin.error(unknown("system call or group", name, valid)))
        }
    }
}
