//! Which arguments of a system call name files, and what it wants with them.

use super::Access::{self, *};

pub(super) struct Operand {
    /// The argument that holds a directory's descriptor.
    pub directory: Option<usize>,
    pub address: u64,
    pub access: Access,
}

pub(super) fn operands(call: &str, args: &[u64; 6]) -> Vec<Operand> {
    let plain = |path: usize, access| Operand { directory: None, address: args[path], access };
    let at = |path: usize, access| Operand { directory: Some(path - 1), ..plain(path, access) };
    let opening = |flags: u64| {
        if flags as i32 & (libc::O_ACCMODE | libc::O_CREAT) == 0 { Read } else { Write }
    };
    match call {
        "open" => vec![plain(0, opening(args[1]))],
        "openat" => vec![at(1, opening(args[2]))],
        "access" | "chdir" | "getxattr" | "lgetxattr" | "lstat" | "readlink" | "stat"
        | "statfs" => {
            vec![plain(0, Read)]
        }
        "faccessat" | "faccessat2" | "newfstatat" | "openat2" | "readlinkat" | "statx" => {
            vec![at(1, Read)]
        }
        "inotify_add_watch" => vec![plain(1, Read)],
        "execve" => vec![plain(0, Execute)],
        "execveat" => vec![at(1, Execute)],
        "chmod" | "chown" | "creat" | "lchown" | "setxattr" | "truncate" | "utime" | "utimes" => {
            vec![plain(0, Write)]
        }
        "fchmodat" | "fchmodat2" | "fchownat" | "utimensat" => vec![at(1, Write)],
        "mkdir" | "mknod" | "rmdir" | "unlink" => vec![plain(0, Reshape)],
        "mkdirat" | "mknodat" | "unlinkat" => vec![at(1, Reshape)],
        "symlink" | "link" => vec![plain(1, Reshape)],
        "symlinkat" => vec![at(2, Reshape)],
        "linkat" => vec![at(3, Reshape)],
        "rename" => vec![plain(0, Reshape), plain(1, Reshape)],
        "renameat" | "renameat2" => vec![at(1, Reshape), at(3, Reshape)],
        // The path follows the address's two bytes of family.
        "connect" => vec![Operand { address: args[1].wrapping_add(2), ..plain(1, Connect) }],
        _ => Vec::new(),
    }
}
