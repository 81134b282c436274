//! Finds what is unwise or useless in a policy.

mod files;
mod grants;
mod sarif;
mod secret_files;
mod tidiness;

pub(super) use files::is_usual_secret;
pub use sarif::sarif;

use serde::Serialize;

use super::{Source, Survey};
use crate::planner::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub severity: Severity,
    pub message: String,
    pub fix: &'static str,
    #[serde(flatten)]
    pub source: Source,
}

pub struct Check {
    pub id: &'static str,
    severity: Severity,
    fix: &'static str,
}

macro_rules! checks {
    ($($name:ident $id:literal $severity:ident $fix:literal;)*) => {
        $(const $name: Check = Check { id: $id, severity: Severity::$severity, fix: $fix };)*
        pub const CHECKS: &[Check] = &[$($name),*];
    };
}

checks! {
    HOME "home-readable" Error "grant the directories in it that are needed";
    CREDENTIALS "credentials-readable" Error "grant a narrower path, or let the broker hold the key";
    SECRET_FILE "secret-file-readable" Warning "add the pattern to \"deny\", or move the file out of the grant";
    HIDING "private-hides-files" Warning "grant it for writing, or deny it; keep \"private\" for scratch space";
    KEPT_HOME "kept-home" Note "share it only among commands that you trust alike";
    START_UP "startup-writable" Error "grant it to be read, or grant a narrower path";
    GIT "git-hooks-writable" Error "drop the grant by name; for a repository deeper down, grant its own directory too";
    PATH "path-writable" Error "have the command write elsewhere, and install from there yourself";
    SOCKET "host-socket" Error "grant a narrower path, or deny the socket";
    DEVICE "device" Error "drop it: a disk or input device is the whole host";
    BROAD_HOST "broad-host" Error "list the hosts that are needed";
    WILDCARD "wildcard-host" Note "list the hosts, if they are few";
    PRIVATE_HOST "private-address" Warning "check that the service there trusts no one for being local";
    SECRET_VARIABLE "secret-in-environment" Error "broker the key, so that the command never has it";
    CONSTANT "constant-secret" Warning "keep secrets out of policy files";
    FORWARD "forwarded-port" Note "check that the service there trusts no one for being local";
    SYSCALL "dangerous-syscall" Error "drop it, or deny it by name";
    PIN "pin-writable" Error "install the command where the sandbox cannot write";
    REFUSED "refused" Error "do as the message says";
    NOT_HERE "refused-here" Warning "nothing, if the policy is for another host";
    DEAD "dead-rule" Warning "remove it, or correct it";
    REASON "missing-reason" Warning "write the entry as an object with a \"why\"";
}

struct Linter<'a> {
    survey: &'a Survey<'a>,
    found: Vec<Finding>,
}

/// The gravest first.
pub fn lint(survey: &Survey) -> Vec<Finding> {
    let mut linter = Linter { survey, found: Vec::new() };
    linter.files();
    linter.secret_files();
    linter.grants();
    linter.refusals();
    linter.tidiness();
    linter.found.sort_by(|one, other| {
        (one.severity, one.id, &one.source.file, one.source.line).cmp(&(
            other.severity,
            other.id,
            &other.source.file,
            other.source.line,
        ))
    });
    linter.found
}

impl Linter<'_> {
    fn add(&mut self, check: &Check, message: String, source: impl Into<Source>) {
        self.found.push(Finding {
            id: check.id,
            severity: check.severity,
            message,
            fix: check.fix,
            source: source.into(),
        });
    }

    fn refusals(&mut self) {
        let Survey { policy, refusal, absent, .. } = self.survey;
        absent.iter().for_each(|&rule| {
            self.add(
                &NOT_HERE,
                format!("{} does not exist on this host", rule.value.path.display()),
                rule,
            )
        });
        let pin = policy.digests.first().map(|pin| Source::from(&pin.origin));
        let is_writable = policy.command.as_ref().is_some_and(|only| {
            pin.is_some()
                && self.survey.reach(only.value.parent().unwrap_or(&only.value)).of_host().write
        });
        match refusal {
            Some(refusal @ Error::WritablePin(_)) => {
                self.add(&PIN, refusal.to_string(), pin.unwrap_or_default())
            }
            _ if is_writable => self.add(
                &PIN,
                "the sandbox can write where the pinned command is".into(),
                pin.unwrap_or_default(),
            ),
            _ => {}
        }
        for (_, name) in self.survey.failing_programs() {
            if let Some(rule) = policy.programs.iter().find(|rule| *name == *rule.value) {
                let problem = "on your PATH lacks a grant, so it fails and says which";
                self.add(&NOT_HERE, format!("{} {problem}", rule.value), rule);
            }
        }
        match refusal {
            None | Some(Error::WritablePin(_)) => {}
            // The grant above it is missing too, so this is no sign of a misspelling.
            Some(refusal @ Error::AbsentDeny { path, .. })
                if absent.iter().any(|grant| path.starts_with(&grant.value.path)) =>
            {
                self.add(&NOT_HERE, refusal.to_string(), self.survey.refused_rule())
            }
            Some(
                refusal @ (Error::OwnState { .. }
                | Error::DeniedCommand { .. }
                | Error::PartialPin { .. }
                | Error::AbsentDeny { .. }
                | Error::History(_)
                | Error::CannotStart(_)),
            ) => self.add(&REFUSED, refusal.to_string(), self.survey.refused_rule()),
            Some(refusal) => self.add(&NOT_HERE, refusal.to_string(), Source::default()),
        }
        if let Err(error) = self.survey.routes() {
            self.add(&REFUSED, error.problem, &error.origin);
        }
    }
}
