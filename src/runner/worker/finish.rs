//! What follows an agent's last turn: the patch, the verify command, and applying.

use std::time::Instant;

use super::verify::Verifier;
use crate::host::Caller;
use crate::runner::channel::Answer;
use crate::runner::{Agent, Code, Error, Warning, Work};
use crate::workspace::{self, Workspace};

/// However the call ended, its work is saved.
pub fn finish(
    caller: &Caller,
    mut workspace: Workspace,
    agent: &Agent,
    verifier: &Verifier,
    mut work: Work,
    outcome: Result<Answer, Error>,
) -> Result<Answer, Error> {
    let exported = workspace.export(caller, outcome.is_ok() && agent.verify.is_some());
    let outcome = match (outcome, exported) {
        (Err(error), Err(also)) => Err(error.and(also)),
        (outcome, exported) => outcome.and_then(|answer| {
            exported?;
            if let Some(line) = &agent.verify {
                let log = workspace.path("verify.log");
                let status = verifier.run(workspace.view(), &log);
                work.verify_exit_code = status.as_ref().ok().copied();
                if status != Ok(0) {
                    let failed = |status| {
                        Code::VerifyFailed.because(format!("`{line}` exited with status {status}"))
                    };
                    return Err(status.map_or_else(|error| error, failed).and(format!(
                        "its output is in {}",
                        work.verify_log.insert(log.to_string_lossy().into())
                    )));
                }
                let _ = std::fs::remove_file(log);
            }
            if agent.apply || agent.apply_autorun {
                verifier.check_wanted(Instant::now())?;
                workspace
                    .apply(agent.apply_autorun)
                    .map_err(|error| Code::ApplyFailed.because(error))?;
            }
            Ok(answer)
        }),
    };
    let notes = workspace.take_notes();
    let (changes, patched) = workspace.close(caller);
    work.changes = changes;
    let outcome = match (outcome, patched) {
        (Err(error), Err(also)) => Err(error.and(also)),
        (outcome, patched) => outcome.and_then(|answer| Ok(patched.and(Ok(answer))?)),
    };
    match outcome {
        Ok(mut answer) => {
            let warning = |note: String| Warning::new("secrets_hidden", "workspace", "info", &note);
            answer.warnings.extend(work.changes.secrets_note().map(warning));
            let warning = |note: &String| Warning::new("workspace", "workspace", "warning", note);
            answer.warnings.extend(notes.iter().map(warning));
            Ok(Answer { work: Some(work.into()), ..answer })
        }
        Err(error) => {
            let more = [work.changes.secrets_note(), work.changes.whereabouts()];
            let error = notes.into_iter().chain(more.into_iter().flatten()).fold(error, Error::and);
            Err(Error { work: Some(work.into()), ..error })
        }
    }
}

impl From<workspace::Error> for Error {
    fn from(error: workspace::Error) -> Self {
        Code::WorkspaceFailed.because(error)
    }
}
