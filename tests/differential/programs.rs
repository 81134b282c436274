//! Real programs do the small jobs in `jobs/`, with `--write .` and at most a built-in policy.
//! `SAFE_CLI_TEST_JOBS=WORD` runs only the jobs that have the word in their name.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;
use std::thread;

use safe_cli_runner::resolve::SOCKET_ABI;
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
    /// It binds a named Unix socket, so it is expected to fail where Landlock cannot confine those.
    #[serde(default)]
    binds_socket: bool,
    /// Its `flags` come after `--write .`.
    #[serde(flatten)]
    job: Job,
    #[serde(flatten)]
    unknown: BTreeMap<String, toml::Value>,
}

impl Case {
    fn run(&self) -> Outcome {
        Job { flags: format!("--write . {}", self.job.flags), ..self.job.clone() }.run()
    }

    fn reason_to_fail(&self, landlock_abi: u8) -> Option<&str> {
        let no_sockets = self.binds_socket && landlock_abi < SOCKET_ABI;
        self.fails.as_deref().or(no_sockets.then_some("this Landlock needs @unix-sockets for it"))
    }

    fn problem(&self, outcome: &Outcome, landlock_abi: u8) -> Option<String> {
        if outcome.outside.code != 0 || !outcome.outside.out.contains(&self.prints) {
            return Some("does not do its work outside".into());
        }
        match (&outcome.verdict, self.reason_to_fail(landlock_abi)) {
            (Verdict::Same, None) | (Verdict::FailedLoudly, Some(_)) => None,
            (Verdict::Same, Some(_)) => Some("is marked as failing, and works".into()),
            (Verdict::FailedLoudly, None) => Some("fails inside, and is not marked so".into()),
            (Verdict::Different(how), _) => Some(how.clone()),
        }
    }
}

fn cases() -> Vec<(String, Case)> {
    let word = std::env::var("SAFE_CLI_TEST_JOBS").unwrap_or_default();
    let parse = |text| toml::from_str::<BTreeMap<String, Case>>(text).unwrap();
    let cases = AREAS.into_iter().flat_map(parse).filter(|(name, _)| name.contains(&word));
    cases.inspect(|(name, case)| assert!(case.unknown.is_empty(), "{name}: {:?}", case.unknown)).collect()
}

#[test]
fn real_programs_give_the_same_result_or_fail_loudly() {
    let landlock_abi = safe_cli_runner::launcher::usable_abi().unwrap();
    let cases = cases();
    let (pending, finished) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    let outcome = case.run();
                    finished.lock().unwrap().push((name, case, outcome));
                }
            });
        }
    });

    // The test harness captures `eprintln!`, and the count is wanted from a run that passes too.
    let mut report = std::io::stderr();
    let (mut same, mut problems) = (0, 0);
    for (name, case, outcome) in finished.into_inner().unwrap() {
        same += usize::from(outcome.verdict == Verdict::Same);
        if let Some(problem) = case.problem(&outcome, landlock_abi) {
            let Outcome { outside, inside, .. } = outcome;
            writeln!(report, "{name}: {problem}\n  outside: {outside:?}\n  inside: {inside:?}")
                .unwrap();
            problems += 1;
        } else if let Some(reason) = case.reason_to_fail(landlock_abi) {
            writeln!(report, "{name}: fails loudly, since {reason}").unwrap();
        }
    }
    writeln!(report, "{same} of {} jobs gave the same result", cases.len()).unwrap();
    assert_eq!(problems, 0);
    assert!(same > 0 && same * 100 >= cases.len() * LEAST_PERCENT_SAME);
}
