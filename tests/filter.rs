//! The compiled seccomp filter decides as the policy says, on both architectures.
//!
//! The program is run by the interpreter below and compared with two oracles: the policy's meaning
//! written out plainly, and seccompiler's compilation of the same rules.

use std::collections::{BTreeMap, BTreeSet};

use launcher::plan::Instruction;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use safe_cli_runner::policy::Origin;
use safe_cli_runner::policy::syscalls::groups::{GROUPS, UNFILTERABLE, USES};
use safe_cli_runner::policy::syscalls::{
    Arch, Conditions, Selection, Table, Test, Verdict, compile,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ENOSYS: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const X32: u32 = 0x4000_0000;
const EDGES: [u64; 28] = [
    0,
    1,
    2,
    3,
    5,
    6,
    8,
    10,
    16,
    17,
    40,
    262,
    0x8_0801,
    0x8_0002,
    0o100,
    0o755,
    0o2755,
    0o4000,
    0o2020_0002,
    0x5412,
    0x5413,
    0x541c,
    0x541d,
    0x5423,
    0x1_0000,
    0x1000_0011,
    0x3d_0f00,
    0xffff_ffff,
];

fn interpret(program: &[Instruction], arch: u32, number: u32, args: &[u64; 6]) -> u32 {
    let mut data = vec![number, arch, 0, 0];
    data.extend(args.iter().flat_map(|&arg| [arg as u32, (arg >> 32) as u32]));
    let (mut next, mut a) = (0, 0);
    loop {
        let Instruction { code, if_true, if_false, operand } = program[next];
        let jump = |taken: bool| usize::from(if taken { if_true } else { if_false });
        next += 1;
        match code {
            0x20 => a = data[operand as usize / 4],
            0x54 => a &= operand,
            0x05 => next += operand as usize,
            0x15 => next += jump(a == operand),
            0x35 => next += jump(a >= operand),
            0x45 => next += jump(a & operand != 0),
            0x06 => return operand,
            other => panic!("unknown instruction {other:#x}"),
        }
    }
}

#[derive(Debug)]
struct Sample {
    allow: Vec<&'static str>,
    deny: Vec<&'static str>,
    conditions: Conditions,
    arch: Arch,
}

impl Sample {
    fn table(&self) -> Table {
        let mut selection = Selection::default();
        let rule = |name: &str| Origin::Flag("test").rule(name.to_owned());
        self.allow.iter().for_each(|name| selection.allow(rule(name)).unwrap());
        self.deny.iter().for_each(|name| selection.deny(rule(name)).unwrap());
        Table::new(&selection, self.conditions, self.arch)
    }

    /// What the policy reference says, with no table and no masks.
    fn meaning(&self) -> impl Fn(&str, &[u64; 6]) -> bool {
        let expand = |names: &[&'static str]| -> BTreeSet<&str> {
            let members =
                |name: &&'static str| match GROUPS.iter().find(|group| group.name == *name) {
                    Some(group) => group.members().collect(),
                    None if *name == "clone" => vec!["clone:thread", "clone:process"],
                    None => vec![*name],
                };
            names.iter().flat_map(members).collect()
        };
        let (allowed, denied, conditions) =
            (expand(&self.allow), expand(&self.deny), self.conditions);
        move |call, args| {
            let may = |name: &str| allowed.contains(name) && !denied.contains(name);
            let [a, b, c, d, ..] = args.map(|arg| arg as u32);
            let unix = may("socket:unix")
                || conditions.landlock_holds_sockets && !denied.contains("socket:unix");
            let mode = |mode: u32| {
                mode & 0o4000 == 0 && (mode & 0o2000 == 0 || conditions.shared_tree)
                    || may("chmod:setid")
            };
            let creates = |flags: u32| flags & 0o100 != 0 || flags & 0o2000_0000 != 0;
            if call == "clone" {
                return a & 0x7e02_0000 == 0
                    && may(if a & 0x1_0000 != 0 { "clone:thread" } else { "clone:process" });
            }
            may(call)
                && match call {
                    "unshare" => a & !0x4_0600 == 0,
                    "ioctl" => ![0x5412, 0x541c, 0x541d, 0x5423].contains(&b),
                    "prlimit64" => a != 1,
                    "personality" => a == u32::MAX || a & !0x6_0008 == 0,
                    "memfd_create" => !conditions.execution_limited,
                    "socket" => match a {
                        1 => unix,
                        16 => c == 0,
                        2 | 10 => [1, 2].contains(&(b % 16)) && [0, 6, 17].contains(&c),
                        _ => false,
                    },
                    "socketpair" => a == 1 && (unix || [1, 5].contains(&(b % 16))),
                    "chmod" | "fchmod" | "creat" | "mknod" => mode(b),
                    "fchmodat" | "fchmodat2" | "mknodat" => mode(c),
                    "open" => !creates(b) || mode(c),
                    "openat" => !creates(c) || mode(d),
                    _ => true,
                }
        }
    }
}

fn samples() -> impl Strategy<Value = Sample> {
    let groups: Vec<_> = GROUPS.iter().map(|group| group.name).chain(USES).collect();
    let calls = Arch::X86_64.calls().map(|(_, name)| name);
    let calls: Vec<_> =
        calls.filter(|name| UNFILTERABLE.iter().all(|(never, _)| never != name)).collect();
    let names = |most_groups: usize, most_calls| {
        let some = prop::sample::subsequence;
        (some(groups.clone(), 0..=most_groups), some(calls.clone(), 0..=most_calls))
            .prop_map(|(groups, calls)| [groups, calls].concat())
    };
    // Many single calls make a program long enough to need long jumps.
    let denies = prop_oneof![names(2, 5), names(2, 180)];
    (names(groups.len(), 200), denies, any::<[bool; 4]>()).prop_map(
        |(allow, deny, [sockets, limited, shared_tree, arm])| {
            let conditions = Conditions {
                landlock_holds_sockets: sockets,
                execution_limited: limited,
                shared_tree,
            };
            Sample { allow, deny, conditions, arch: if arm { Arch::Aarch64 } else { Arch::X86_64 } }
        },
    )
}

/// Edge values and single bits, often with upper halves that the kernel ignores.
fn arguments() -> impl Strategy<Value = Vec<[u64; 6]>> {
    let low = prop_oneof![4 => prop::sample::select(&EDGES[..12]), 2 => prop::sample::select(&EDGES[..]), 1 => (0..32).prop_map(|bit| 1u64 << bit)];
    let high = prop_oneof![Just(0), any::<u32>()];
    prop::collection::vec(
        prop::array::uniform6((low, high).prop_map(|(low, high)| low | u64::from(high) << 32)),
        200,
    )
}

/// seccompiler's program for one case: allow if all its tests pass.
fn by_seccompiler(tests: &[Test], number: u32, arch: Arch) -> Vec<Instruction> {
    let condition = |test: &Test, op, value: u32| {
        SeccompCondition::new(test.argument, SeccompCmpArgLen::Dword, op, value.into()).unwrap()
    };
    // It has no "masked and unequal", so that becomes one rule for each bit.
    let mut rules = vec![Vec::new()];
    for test in tests {
        let choices: Vec<_> = match (test.equal, test.mask) {
            (true, mask) => vec![condition(test, SeccompCmpOp::MaskedEq(mask.into()), test.value)],
            (false, u32::MAX) => vec![condition(test, SeccompCmpOp::Ne, test.value)],
            (false, mask) => {
                let bits = (0..32).map(|bit| 1u32 << bit).filter(|bit| mask & bit != 0);
                bits.map(|bit| {
                    condition(test, SeccompCmpOp::MaskedEq(bit.into()), !test.value & bit)
                })
                .collect()
            }
        };
        rules = rules
            .iter()
            .flat_map(|rule| {
                choices.iter().map(|choice| [&rule[..], std::slice::from_ref(choice)].concat())
            })
            .collect();
    }
    let rules = rules.into_iter().filter_map(|rule| SeccompRule::new(rule).ok()).collect();
    let target = if arch == Arch::X86_64 { "x86_64" } else { "aarch64" }.try_into().unwrap();
    let filter = SeccompFilter::new(
        BTreeMap::from([(number.into(), rules)]),
        SeccompAction::Trap,
        SeccompAction::Allow,
        target,
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    program
        .iter()
        .map(|step| Instruction {
            code: step.code,
            if_true: step.jt,
            if_false: step.jf,
            operand: step.k,
        })
        .collect()
}

fn action(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Allow => ALLOW,
        Verdict::Ask => libc::SECCOMP_RET_USER_NOTIF,
        Verdict::Refuse(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
    }
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, max_shrink_iters: 100, ..Config::default() })]

    #[test]
    fn every_number_gets_what_the_policy_says(sample in samples(), all_args in arguments()) {
        let (table, means, arch) = (sample.table(), sample.meaning(), sample.arch);
        let program = compile(&table);
        for number in (0..1100).chain((0..600).map(|number| X32 | number)).chain([1 << 31, u32::MAX]) {
            let name = arch.name_of(number);
            for args in &all_args[..if name.is_some() { all_args.len() } else { 1 }] {
                let result = interpret(&program, arch.audit_id(), number, args);
                prop_assert_eq!(result, action(table.judge(number, args).0));
                match name {
                    Some(name) => prop_assert_eq!(result == ALLOW, means(name, args), "{} {:x?}", name, args),
                    None => prop_assert_eq!(result, ENOSYS, "number {}", number),
                }
            }
        }
    }

    #[test]
    fn argument_tests_agree_with_seccompiler(sample in samples(), all_args in arguments()) {
        let (table, arch) = (sample.table(), sample.arch);
        let program = compile(&table);
        for (number, decision) in (0..).zip(&table.decisions).filter(|(_, decision)| !decision.cases.is_empty()) {
            let cases: Vec<_> = decision.cases.iter().map(|case| (by_seccompiler(&case.tests, number, arch), case.verdict)).collect();
            for args in &all_args {
                let first = cases.iter().find(|(case, _)| interpret(case, arch.audit_id(), number, args) == ALLOW);
                let expected = action(first.map_or(decision.otherwise, |(_, verdict)| *verdict));
                prop_assert_eq!(interpret(&program, arch.audit_id(), number, args), expected);
            }
        }
    }

    #[test]
    fn another_abi_is_killed(sample in samples(), number in 0..600u32) {
        let program = compile(&sample.table());
        // i386, 32-bit Arm, and the architecture that this sample is not.
        for foreign in [0x4000_0003, 0x4000_0028, Arch::X86_64.audit_id() ^ Arch::Aarch64.audit_id() ^ sample.arch.audit_id()] {
            prop_assert_eq!(interpret(&program, foreign, number, &[0; 6]), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}

#[test]
fn every_group_has_a_reason_and_real_members() {
    let known: BTreeSet<_> = Arch::X86_64.calls().map(|(_, name)| name).chain(USES).collect();
    for group in &GROUPS {
        assert!(group.why.ends_with('.'), "{}", group.name);
        group.members().for_each(|member| assert!(known.contains(member), "{member}"));
    }
    Arch::Aarch64
        .calls()
        .for_each(|(_, name)| assert!(known.contains(name), "{name} cannot be named"));
}

#[test]
fn the_tables_have_the_kernels_numbers() {
    let facts = [
        (Arch::X86_64, 257, "openat"),
        (Arch::Aarch64, 56, "openat"),
        (Arch::Aarch64, 79, "newfstatat"),
        (Arch::Aarch64, 220, "clone"),
    ];
    facts.into_iter().for_each(|(arch, number, name)| assert_eq!(arch.name_of(number), Some(name)));
    assert_eq!(Arch::Aarch64.name_of(403), None);
}
