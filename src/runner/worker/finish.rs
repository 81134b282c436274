//! What follows an agent's last turn: the patch, the verify command, and applying.

use std::time::Instant;

use super::verify::Verifier;
use crate::runner::channel::Answer;
use crate::runner::{Agent, Code, Error, Warning, Work};
use crate::workspace::{self, Workspace};

/// However the call ended, its work is saved.
pub fn finish(
    mut workspace: Workspace,
    agent: &Agent,
    verifier: &Verifier,
    mut work: Work,
    outcome: Result<Answer, Error>,
) -> Result<Answer, Error> {
    let exported = workspace.export();
    let outcome = match (outcome, exported) {
        (Err(error), Err(also)) => Err(error.and(also)),
        (outcome, exported) => outcome.and_then(|answer| {
            exported?;
            if let Some(line) = &agent.verify {
                let log = workspace.keep("verify.log", b"")?;
                let status = verifier.run(workspace.view(), log.as_ref());
                work.verify_exit_code = status.as_ref().ok().copied();
                if status != Ok(0) {
                    let failed = |status| {
                        Code::VerifyFailed.because(format!("`{line}` exited with status {status}"))
                    };
                    return Err(status
                        .map_or_else(|error| error, failed)
                        .and(format!("its output is in {}", work.verify_log.insert(log))));
                }
                let _ = std::fs::remove_file(log);
            }
            if agent.apply {
                verifier.check_wanted(Instant::now())?;
                workspace.apply().map_err(|error| Code::ApplyFailed.because(error))?;
            }
            Ok(answer)
        }),
    };
    work.changes = workspace.close();
    match outcome {
        Ok(mut answer) => {
            let warning = |note: String| Warning::new("secrets_hidden", "workspace", "info", &note);
            answer.warnings.extend(work.changes.secrets_note().map(warning));
            Ok(Answer { work: Some(work.into()), ..answer })
        }
        Err(error) => {
            let notes = [work.changes.secrets_note(), work.changes.whereabouts()];
            let error = notes.into_iter().flatten().fold(error, Error::and);
            Err(Error { work: Some(work.into()), ..error })
        }
    }
}

impl From<workspace::Error> for Error {
    fn from(error: workspace::Error) -> Self {
        Code::WorkspaceFailed.because(error)
    }
}
