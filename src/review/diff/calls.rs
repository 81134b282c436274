//! Finds a system call, and arguments for it, that only one of two filters allows.

use std::collections::BTreeSet;

use super::{Gains, least_abi};
use crate::planner::SOCKET_ABI;
use crate::policy::syscalls::{Arch, Conditions, Decision, Table, Test, UPPER, Verdict};
use crate::review::{Source, Survey};

/// Steps of a search. Past them it gives what it has, so that a doubt counts as a gain.
const MAX_STEPS: usize = 500_000;

impl Gains<'_> {
    pub(super) fn calls(&mut self) {
        let mut told = BTreeSet::new();
        let kernels = [true, false]
            .into_iter()
            .filter(|&is_new| is_new || least_abi(self.new) < SOCKET_ABI)
            .collect::<Vec<_>>();
        for (landlock_holds_sockets, arch) in kernels.into_iter().flat_map(|is_new| {
            [Arch::NATIVE, Arch::X86_64, Arch::Aarch64].map(|arch| (is_new, arch))
        }) {
            let table = |survey: &Survey| {
                Table::new(
                    &survey.policy.syscalls,
                    Conditions { landlock_holds_sockets, ..survey.prepared.conditions },
                    arch,
                )
            };
            let (old, new) = (table(self.old), table(self.new));
            for (number, name) in arch.calls() {
                let [had, has] = [&old, &new].map(|table| &table.decisions[number as usize]);
                let Some(args) = (had != has)
                    .then(|| witness(&[(has, true), (had, false)]))
                    .flatten()
                    .filter(|_| told.insert(name))
                else {
                    continue;
                };
                let by = [has, had]
                    .into_iter()
                    .find_map(|decision| decision.judge(&args).1?.by)
                    .unwrap_or(name);
                let selection = &self.new.policy.syscalls;
                let source = selection
                    .grant_of(by)
                    .map(Source::from)
                    .or(selection.profiles.first().map(|(rule, _)| rule.into()));
                let only = if landlock_holds_sockets { "" } else { ", below Landlock ABI 9" };
                self.add(
                    "syscalls",
                    format!("call {}{only}", call_text(name, &args)),
                    source.unwrap_or_default(),
                );
            }
        }
    }
}

pub(in crate::review) fn call_text(name: &str, args: &[u64; 6]) -> String {
    let count = args.iter().rposition(|&arg| arg != 0).map_or(0, |last| last + 1);
    format!(
        "{name}({})",
        args[..count].iter().map(|arg| format!("{arg:#x}")).collect::<Vec<_>>().join(", ")
    )
}

/// Arguments for which each decision allows, or refuses, as it is paired.
pub(in crate::review) fn witness(wanted: &[(&Decision, bool)]) -> Option<[u64; 6]> {
    Search { wanted, known: Vec::new(), steps: 0 }.run()
}

struct Search<'a> {
    wanted: &'a [(&'a Decision, bool)],
    /// Tests that the arguments are taken to pass.
    known: Vec<Test>,
    steps: usize,
}

/// Arguments, and which of their bits are settled. The others are 0.
#[derive(Clone, Copy, Default)]
struct Partial {
    args: [u64; 6],
    fixed: [u64; 6],
}

/// The argument that a test reads, and its mask and value there.
fn place(test: &Test) -> (usize, u64, u64) {
    let shift = 32 * (test.argument / UPPER);
    (
        usize::from(test.argument % UPPER),
        u64::from(test.mask) << shift,
        u64::from(test.value) << shift,
    )
}

impl Partial {
    /// Whether the test passes, if the settled bits say.
    fn settles(&self, test: &Test) -> Option<bool> {
        let (index, mask, value) = place(test);
        let differs = (self.args[index] ^ value) & mask & self.fixed[index] != 0;
        (differs || mask & !self.fixed[index] == 0).then_some(differs != test.equal)
    }
}

impl Search<'_> {
    /// Follows each decision to the first test whose outcome is open, and tries both.
    fn run(&mut self) -> Option<[u64; 6]> {
        let mut partial = Partial::default();
        for (index, mask, value) in self.known.iter().filter(|test| test.equal).map(place) {
            partial.args[index] |= value;
            partial.fixed[index] |= mask;
        }
        let args = self.solve(partial)?;
        for &(decision, allowed) in self.wanted {
            match self.follow(decision, &partial) {
                Ok(verdict) if (verdict == Verdict::Allow) == allowed => {}
                Ok(_) => return None,
                Err(_) if self.steps > MAX_STEPS => return Some(args),
                Err(open) => {
                    return [open, Test { equal: !open.equal, ..open }].into_iter().find_map(
                        |test| {
                            self.known.push(test);
                            let found = self.run();
                            self.known.pop();
                            found
                        },
                    );
                }
            }
        }
        Some(args)
    }

    fn follow(&self, decision: &Decision, partial: &Partial) -> Result<Verdict, Test> {
        let is_same = |known: &&Test, test: &Test| **known == Test { equal: known.equal, ..*test };
        let outcome = |test: &Test| {
            partial.settles(test).or_else(|| {
                Some(self.known.iter().find(|known| is_same(known, test))?.equal == test.equal)
            })
        };
        let case = decision
            .cases
            .iter()
            .find(|case| case.tests.iter().all(|test| outcome(test) != Some(false)));
        let Some(case) = case else { return Ok(decision.otherwise) };
        case.tests
            .iter()
            .find(|test| outcome(test).is_none())
            .map_or(Ok(case.verdict), |open| Err(*open))
    }

    /// An inequality that fails needs one of its free bits set. The one with the fewest goes first.
    fn solve(&mut self, mut partial: Partial) -> Option<[u64; 6]> {
        self.steps += 1;
        let failing = self.known.iter().filter(|test| !test.passes(&partial.args)).map(place);
        let free = failing.map(|(index, mask, _)| (index, mask & !partial.fixed[index]));
        let Some((index, free)) =
            free.min_by_key(|(_, free)| free.count_ones()).filter(|_| self.steps <= MAX_STEPS)
        else {
            return Some(partial.args);
        };
        // A range is tests of leading bits, which the highest bit settles soonest.
        (0..64).rev().map(|bit| 1 << bit).filter(|bit| free & bit != 0).find_map(|bit| {
            partial.fixed[index] |= bit;
            let mut tried = partial;
            tried.args[index] |= bit;
            self.solve(tried)
        })
    }
}
