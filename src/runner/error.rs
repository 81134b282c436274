//! Why a call gave no answer. No error holds a prompt, a completion or a key.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Work;

#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// What the vendor answered, if it was an HTTP error.
    pub status: Option<u16>,
    /// What the gate found.
    pub pattern_ids: Vec<String>,
    /// What an agent had done.
    pub work: Option<Box<Work>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call or the config is not valid.
    Invalid,
    /// The CLI is missing, fails vetting, or has changed since it was pinned.
    Binary,
    Credential,
    /// The CLI or the vendor failed, or the time ran out.
    Unavailable,
    OutputLimit,
    SandboxRequired,
    LockdownViolation,
    PromptRefused,
}

macro_rules! codes {
    ($($kind:ident: $($code:ident = $name:literal),+;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[serde(rename = $name)] $code,)+)*
        }

        impl Code {
            pub fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$code => $name,)+)*
                }
            }

            pub fn kind(self) -> ErrorKind {
                match self {
                    $($(Self::$code)|+ => ErrorKind::$kind,)*
                }
            }
        }
    };
}

codes! {
    Invalid: Usage = "usage_error", InvalidInput = "invalid_input", InvalidConfig = "invalid_config";
    Binary: BinaryMissing = "binary_missing", BinaryUnsafe = "binary_unsafe",
        BinaryChanged = "binary_changed";
    Credential: CredentialMissing = "credential_missing", CredentialInvalid = "credential_invalid";
    Unavailable: AuthFailed = "auth_failed", RateLimited = "rate_limited",
        ServerError = "server_error", RequestRejected = "request_rejected",
        ConnectionFailed = "connection_failed", StreamCut = "stream_cut",
        EmptyResponse = "empty_response", BadResponse = "bad_response",
        ModelRefused = "model_refused", NoModelCall = "no_model_call",
        WrongModel = "wrong_model", CliFailed = "cli_failed",
        StartFailed = "start_failed", Timeout = "timeout", Cancelled = "cancelled",
        Crashed = "crashed", OutOfMemory = "out_of_memory", TurnLimit = "turn_limit", RequestLimit = "request_limit",
        TokenLimit = "token_limit", WorkspaceFailed = "workspace_failed",
        VerifyFailed = "verify_failed", ApplyFailed = "apply_failed";
    OutputLimit: OutputLimit = "output_limit";
    SandboxRequired: SandboxRequired = "sandbox_required";
    LockdownViolation: ToolUse = "tool_use", SecondTurn = "second_turn",
        RequestBlocked = "request_blocked", GitGuard = "git_guard";
    PromptRefused: PromptRefused = "prompt_refused", PromptExpands = "prompt_expands";
}

impl Code {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error {
            code: self,
            message: message.to_string(),
            status: None,
            pattern_ids: Vec::new(),
            work: None,
        }
    }
}

impl From<crate::settings::Error> for Error {
    fn from(error: crate::settings::Error) -> Self {
        Code::InvalidConfig.because(error)
    }
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.code.kind()
    }

    pub(super) fn and(self, more: impl Display) -> Self {
        Self { message: format!("{self}; {more}"), ..self }
    }

    pub(crate) fn cancelled() -> Self {
        Code::Cancelled.because("the call was cancelled")
    }

    pub(super) fn timeout(limit: std::time::Duration) -> Self {
        let seconds = limit.as_secs_f64();
        Code::Timeout.because(format!("no answer came within {seconds} s; --timeout sets that"))
    }

    pub(super) fn of_status(status: u16) -> Self {
        let (code, advice) = match status {
            401 | 403 => (Code::AuthFailed, "check the key, or log in again"),
            402 => (Code::RequestRejected, "check the account's billing"),
            404 => (Code::RequestRejected, "check the model's name and the base URL"),
            413 => (Code::RequestRejected, "shorten the prompt"),
            429 => (Code::RateLimited, "a rate limit or quota is used up, so try again later"),
            408 | 500.. => (Code::ServerError, "try again later"),
            300..=399 => (Code::RequestRejected, "no redirect is followed, so change the base URL"),
            _ => (Code::RequestRejected, "check the model's name and the prompt's length"),
        };
        Self {
            status: Some(status),
            ..code.because(format!("the vendor answered {status}; {advice}"))
        }
    }
}
