//! The exit status and the words for each way that a command can fail to start.

use nix::errno::Errno;

use crate::report::{NOT_EXECUTABLE, NOT_FOUND, REFUSED};
use crate::{binary, doctor, host, planner, policy, settings, workspace};
use launcher::{self, Layer};

pub struct Refusal(pub u8, pub String);

impl Refusal {
    /// `step` is what safe-cli was doing, such as "capturing the output".
    pub fn failed(step: &str, error: &std::io::Error) -> Self {
        Self(REFUSED, format!("{step} failed: {}", host::describe(error)))
    }
}

impl From<policy::Error> for Refusal {
    fn from(error: policy::Error) -> Self {
        Self(REFUSED, error.to_string())
    }
}

impl From<binary::Error> for Refusal {
    fn from(error: binary::Error) -> Self {
        let status = match error {
            binary::Error::NotOnPath(_) | binary::Error::Missing { .. } => NOT_FOUND,
            binary::Error::NotExecutable { .. } => NOT_EXECUTABLE,
            _ => REFUSED,
        };
        Self(status, error.to_string())
    }
}

impl From<launcher::Error> for Refusal {
    fn from(error: launcher::Error) -> Self {
        let status = match (error.layer, error.cause()) {
            (Layer::Execute, Errno::ENOENT) => NOT_FOUND,
            (Layer::Execute, _) => NOT_EXECUTABLE,
            _ => REFUSED,
        };
        Self(status, doctor::advise(&error))
    }
}

impl From<settings::Error> for Refusal {
    fn from(error: settings::Error) -> Self {
        Self(REFUSED, error.to_string())
    }
}

impl From<workspace::Error> for Refusal {
    fn from(error: workspace::Error) -> Self {
        Self(REFUSED, error.to_string())
    }
}

impl From<planner::Error> for Refusal {
    fn from(error: planner::Error) -> Self {
        match error {
            planner::Error::Binary(error) => error.into(),
            planner::Error::Launcher(error) => error.into(),
            _ => Self(REFUSED, error.to_string()),
        }
    }
}
