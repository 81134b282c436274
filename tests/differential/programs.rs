//! Real programs do the small jobs in `jobs/`, with `--write .` and at most a built-in policy.
//! `SAFE_CLI_TEST_JOBS=WORD` runs only the jobs that have the word in their name.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;
use std::thread;

use safe_cli_runner::planner::SOCKET_ABI;
use serde::Deserialize;

use crate::job::{Job, Outcome, Verdict};

const AREAS: [&str; 8] = [
    include_str!("jobs/languages.toml"),
    include_str!("jobs/build.toml"),
    include_str!("jobs/documents.toml"),
    include_str!("jobs/media.toml"),
    include_str!("jobs/archives.toml"),
    include_str!("jobs/servers.toml"),
    include_str!("jobs/shells.toml"),
    include_str!("jobs/system.toml"),
];
const LEAST_PERCENT_SAME: usize = 95;
const SOCKET_FLAG: &str = "--allow-syscall @unix-sockets";

/// A table in one of the files. Its key is the job's name.
#[derive(Deserialize)]
struct Case {
    /// Debian's packages, for `scripts/programs` to install.
    #[serde(rename = "needs")]
    _needs: Vec<String>,
    /// A part of the outside run's stdout, which shows that the job did its work.
    prints: String,
    /// Why it is expected to fail inside.
    fails: Option<String>,
    /// It binds a named Unix socket, which takes `SOCKET_FLAG` where Landlock cannot confine those.
    #[serde(default)]
    binds_socket: bool,
    /// Its `flags` come after `--write .`.
    #[serde(flatten)]
    job: Job,
    #[serde(flatten)]
    unknown: BTreeMap<String, toml::Value>,
}

impl Case {
    /// The verdict, if it is the expected one.
    fn check(&self, more_flags: &str, should_fail: bool) -> Result<Verdict, String> {
        let flags = format!("--write . {} {more_flags}", self.job.flags);
        let Outcome { verdict, outside, inside } = Job { flags, ..self.job.clone() }.run();
        let problem = match (&verdict, should_fail) {
            _ if outside.code != 0 || !outside.out.contains(&self.prints) => {
                "does not do its work outside"
            }
            (Verdict::Same, false) | (Verdict::FailedLoudly, true) => return Ok(verdict),
            (Verdict::Same, true) => "is marked as failing, and works",
            (Verdict::FailedLoudly, false) => "fails inside, and is not marked so",
            (Verdict::Different(how), _) => how,
        };
        Err(format!("{problem}\n  outside: {outside:?}\n  inside: {inside:?}"))
    }

    fn run(&self, landlock_abi: u8) -> Result<Verdict, String> {
        if self.needs_socket_flag(landlock_abi) {
            self.check("", true)?;
            return self.check(SOCKET_FLAG, self.fails.is_some());
        }
        self.check("", self.fails.is_some())
    }

    fn needs_socket_flag(&self, landlock_abi: u8) -> bool {
        self.binds_socket && landlock_abi < SOCKET_ABI
    }
}

fn cases() -> Vec<(String, Case)> {
    let word = std::env::var("SAFE_CLI_TEST_JOBS").unwrap_or_default();
    let parse = |text| toml::from_str::<BTreeMap<String, Case>>(text).unwrap();
    let cases = AREAS.into_iter().flat_map(parse).filter(|(name, _)| name.contains(&word));
    cases
        .inspect(|(name, case)| assert!(case.unknown.is_empty(), "{name}: {:?}", case.unknown))
        .collect()
}

#[test]
fn real_programs_give_the_same_result_or_fail_loudly() {
    let landlock_abi = launcher::usable_abi().unwrap();
    let cases = cases();
    let (pending, finished) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    let result = case.run(landlock_abi);
                    finished.lock().unwrap().push((name, case, result));
                }
            });
        }
    });

    // The test harness captures `eprintln!`, and the count is wanted from a run that passes too.
    let mut report = std::io::stderr();
    let (mut same, mut problems) = (0, 0);
    for (name, case, result) in finished.into_inner().unwrap() {
        same += usize::from(result == Ok(Verdict::Same));
        problems += usize::from(result.is_err());
        let note = match (result, &case.fails) {
            (Err(problem), _) => problem,
            (_, Some(reason)) => format!("fails loudly: {reason}"),
            _ if case.needs_socket_flag(landlock_abi) => {
                format!("the same with {SOCKET_FLAG}, and fails loudly without")
            }
            _ => continue,
        };
        writeln!(report, "{name}: {note}").unwrap();
    }
    writeln!(report, "{same} of {} jobs gave the same result", cases.len()).unwrap();
    assert_eq!(problems, 0);
    assert!(same > 0 && same * 100 >= cases.len() * LEAST_PERCENT_SAME);
}
