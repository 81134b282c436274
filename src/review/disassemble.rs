//! The compiled seccomp filter, in words.

use libc::{BPF_ALU, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD};
use nix::errno::Errno;
use serde::Serialize;

use crate::policy::syscalls::{ARCH, ARGUMENTS, Arch, NUMBER};
use launcher::plan::Instruction;

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub instruction: Instruction,
    pub text: String,
}

/// As the kernel takes it, and as bubblewrap's `--seccomp` does.
pub fn raw(filter: &[Instruction]) -> Vec<u8> {
    let bytes = |op: &Instruction| {
        [&op.code.to_le_bytes()[..], &[op.if_true, op.if_false], &op.operand.to_le_bytes()].concat()
    };
    filter.iter().flat_map(bytes).collect()
}

pub fn lines(filter: &[Instruction], arch: Arch) -> Vec<Line> {
    // What each instruction finds loaded. Jumps only go forward, so one pass does.
    let mut loaded = vec![NUMBER; filter.len() + 1];
    let line = |(index, &instruction): (usize, &Instruction)| {
        let Instruction { code, if_true, if_false, operand } = instruction;
        let (class, comparison, has) =
            (u32::from(code) & 0x07, u32::from(code) & 0xf0, loaded[index]);
        let [yes, no] = [if_true, if_false].map(|skip| index + 1 + usize::from(skip));
        let text = match (class, comparison) {
            (BPF_LD, _) => {
                loaded[index + 1] = operand;
                format!("load {}", field(operand))
            }
            (BPF_ALU, _) => {
                loaded[index + 1] = has;
                format!("keep the bits {operand:#x}")
            }
            (BPF_JMP, BPF_JA) => {
                loaded[index + 1 + operand as usize] = has;
                format!("goto {}", index + 1 + operand as usize)
            }
            (BPF_JMP, _) => {
                (loaded[yes], loaded[no]) = (has, has);
                let value = match has {
                    NUMBER => {
                        format!("{} ({operand})", arch.name_of(operand).unwrap_or("unassigned"))
                    }
                    ARCH => format!("{arch:?}").to_lowercase(),
                    _ => format!("{operand:#x}"),
                };
                let test = match comparison {
                    BPF_JEQ => "==",
                    BPF_JGE => ">=",
                    _ => "has any of",
                };
                format!("if {} {test} {value} goto {yes} else {no}", field(has))
            }
            _ => match operand & libc::SECCOMP_RET_ACTION_FULL {
                libc::SECCOMP_RET_ALLOW => "allow".into(),
                libc::SECCOMP_RET_ERRNO => format!(
                    "fail with {:?}",
                    Errno::from_raw((operand & libc::SECCOMP_RET_DATA) as i32)
                ),
                _ => "kill the process".into(),
            },
        };
        Line { instruction, text }
    };
    filter.iter().enumerate().map(line).collect()
}

fn field(offset: u32) -> String {
    match offset {
        NUMBER => "call".into(),
        ARCH => "arch".into(),
        _ => format!(
            "arg{}{}",
            (offset - ARGUMENTS) / 8,
            if offset.is_multiple_of(8) { "" } else { ".upper" }
        ),
    }
}
