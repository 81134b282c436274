//! A program stops at its first miss. This finds what it would have gone on to need.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Access;
use super::lack::{Lack, View};
use super::process::Process;

/// Programs that write to the project that they have read.
const BUILDERS: &str = "make gmake ninja cmake meson cargo npm pnpm yarn mvn gradle javac cc c++ gcc g++ \
    clang clang++ cc1 cc1plus rustc latex pdflatex xelatex lualatex latexmk";

pub(super) fn is_builder(process: &Process) -> bool {
    BUILDERS.split_whitespace().any(|name| name == process.name())
        || process.name() == "go" && process.argv.get(1).is_some_and(|verb| verb == "build")
}

/// What a program would have found outside, and had no reason to try inside.
pub(super) fn untried(process: &Process, view: &View) -> impl Iterator<Item = Lack> {
    let name = process.argv.first().filter(|name| !name.as_bytes().contains(&b'/'));
    let program = name.and_then(|name| view.program_named(name, false));
    // Git's search for its repository ends at a mount, which every grant is.
    let cwd = (process.name() == "git").then(|| view.on_host(&process.cwd));
    let repository =
        cwd.and_then(|cwd| cwd.ancestors().map(|up| up.join(".git")).find(|git| git.exists()));
    let repository = repository.and_then(|git| view.lack(&git, Access::Read));
    program.into_iter().chain(repository)
}

/// The files on a program's command line.
pub(super) fn operands(process: &Process, view: &View) -> Vec<Lack> {
    let mut lacks = Vec::new();
    for (index, word) in process.argv.iter().enumerate().skip(1) {
        let word = word.as_bytes();
        let (option, path) = match word {
            [b'-', b'-', ..] => match word.iter().position(|&byte| byte == b'=') {
                Some(equals) => (&word[..equals], &word[equals + 1..]),
                None => continue,
            },
            [b'-', b'I' | b'L' | b'o', path @ ..] => (&word[..2], path),
            _ => (process.argv[index - 1].as_bytes(), word),
        };
        let inside: PathBuf = process.cwd.join(OsStr::from_bytes(path)).components().collect();
        let is_last = index + 1 == process.argv.len();
        let access = access_to(process, option, is_last, &view.on_host(&inside));
        // A word with no slash may be a subcommand or a pattern, whatever file has its name.
        if path.contains(&b'/') || option == b"-o" && !path.is_empty() {
            // An output's missing directories may be made too, starting at the highest.
            let absent = inside.ancestors().take_while(|up| !view.on_host(up).exists());
            let first = absent.last().filter(|_| access == Access::Write).unwrap_or(&inside);
            lacks.extend(view.lack(first, access));
        }
    }
    lacks.retain(|lack| !view.caller.is_home_or_above(&lack.found.path));
    lacks
}

/// What `process` means to do with `path`, which follows `option` on its command line.
fn access_to(process: &Process, option: &[u8], is_last: bool, path: &Path) -> Access {
    let has_option = |start: &[u8]| process.argv.iter().any(|it| it.as_bytes().starts_with(start));
    let extracts = || process.argv.get(1).is_some_and(|mode| mode.as_bytes().contains(&b'x'));
    match (process.name(), option) {
        ("sed", _) if path.is_file() && option != b"-f" && has_option(b"-i") => Access::Reshape,
        (_, b"-o" | b"--output") | ("unzip" | "javac", b"-d") => Access::Write,
        ("tar", b"-C") if extracts() => Access::Write,
        ("cp" | "install" | "ln" | "mv" | "rsync", _) if is_last => Access::Write,
        _ => Access::Read,
    }
}
