//! Compiles a Table to BPF, as a binary search over runs of numbers with the same decision.
//! The kernel's time to install a filter grows with its length, so equal parts are shared.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
};
use nix::errno::Errno;

use super::{Decision, Table, Test, UPPER, Verdict};
use launcher::plan::Instruction;

/// Offsets in `struct seccomp_data`.
pub const NUMBER: u32 = 0;
pub const ARCH: u32 = 4;
pub const ARGUMENTS: u32 = 16;

pub fn compile(table: &Table) -> Vec<Instruction> {
    let beyond = Decision { cases: Vec::new(), otherwise: Verdict::Refuse(Errno::ENOSYS) };
    let mut program = Program::default();
    let mut emitted: Vec<(&Decision, Label)> = Vec::new();
    let mut runs: Vec<(u32, Label)> = Vec::new();
    for (number, decision) in (0..).zip(table.decisions.iter().chain([&beyond])) {
        let known = emitted.iter().find(|(other, _)| *other == decision).map(|(_, label)| *label);
        let label = known.unwrap_or_else(|| program.decision(decision));
        emitted.extend(known.is_none().then_some((decision, label)));
        if runs.last().is_none_or(|(_, last)| *last != label) {
            runs.push((number, label));
        }
    }
    let search = program.search(&runs);
    let native = program.load(NUMBER, search);
    // Another ABI's numbers mean other calls, so no answer to them is safe.
    let foreign = program.result(libc::SECCOMP_RET_KILL_PROCESS);
    let check = program.branch(BPF_JEQ, table.arch.audit_id(), native, foreign);
    program.load(ARCH, check);
    program.reversed.into_iter().rev().collect()
}

/// An index into `reversed`.
type Label = usize;

/// Built from its end, since BPF only jumps forward.
#[derive(Default)]
struct Program {
    reversed: Vec<Instruction>,
}

impl Program {
    fn search(&mut self, runs: &[(u32, Label)]) -> Label {
        let (below, above) = runs.split_at(runs.len() / 2);
        if below.is_empty() {
            return above[0].1;
        }
        let (high, low) = (self.search(above), self.search(below));
        self.branch(BPF_JGE, above[0].0, high, low)
    }

    fn decision(&mut self, decision: &Decision) -> Label {
        let otherwise = self.verdict(decision.otherwise);
        decision.cases.iter().rfold(otherwise, |next_case, case| {
            let verdict = self.verdict(case.verdict);
            case.tests.iter().rfold(verdict, |passed, test| self.test(test, passed, next_case))
        })
    }

    fn test(&mut self, test: &Test, passed: Label, failed: Label) -> Label {
        let (equal, unequal) = if test.equal { (passed, failed) } else { (failed, passed) };
        let comparison = match (test.mask, test.value) {
            (u32::MAX, value) => self.branch(BPF_JEQ, value, equal, unequal),
            (mask, 0) => self.branch(BPF_JSET, mask, unequal, equal),
            (mask, value) => {
                self.branch(BPF_JEQ, value, equal, unequal);
                self.push(BPF_ALU | BPF_AND, mask, 0, 0)
            }
        };
        self.load(
            ARGUMENTS + u32::from(8 * (test.argument % UPPER) + 4 * (test.argument / UPPER)),
            comparison,
        )
    }

    fn verdict(&mut self, verdict: Verdict) -> Label {
        self.result(match verdict {
            Verdict::Allow => libc::SECCOMP_RET_ALLOW,
            Verdict::Ask => libc::SECCOMP_RET_USER_NOTIF,
            Verdict::Refuse(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        })
    }

    fn result(&mut self, action: u32) -> Label {
        let same = |known: &Instruction| known.code == BPF_RET as u16 && known.operand == action;
        self.reversed.iter().position(same).unwrap_or_else(|| self.push(BPF_RET, action, 0, 0))
    }

    fn load(&mut self, offset: u32, then: Label) -> Label {
        self.within(0, then);
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
    }

    fn branch(&mut self, comparison: u32, operand: u32, if_true: Label, if_false: Label) -> Label {
        // A step for the second target puts the first one further off.
        let (if_true, if_false) = (self.within(254, if_true), self.within(255, if_false));
        self.push(
            BPF_JMP | comparison,
            operand,
            self.distance(if_true) as u8,
            self.distance(if_false) as u8,
        )
    }

    /// `target`, or a long jump to it if it is out of reach.
    fn within(&mut self, reach: usize, target: Label) -> Label {
        match self.distance(target) {
            near if near <= reach => target,
            far => self.push(BPF_JMP | BPF_JA, far as u32, 0, 0),
        }
    }

    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - target - 1
    }

    fn push(&mut self, code: u32, operand: u32, if_true: u8, if_false: u8) -> Label {
        self.reversed.push(Instruction { code: code as u16, if_true, if_false, operand });
        self.reversed.len() - 1
    }
}
