//! Tools for reviewers. Each reads the Plan and the filter that the launcher would be given.

mod denies;
pub mod diff;
pub mod disassemble;
pub mod explain;
mod files;
mod history;
pub mod learn;
pub mod lint;
mod patterns;
pub mod show;
mod survey;
pub mod verify;
pub mod why;

pub use survey::{Options, Survey, load};

use serde::Serialize;

use crate::policy::{Origin, Rule};

/// The rule behind something.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Source {
    pub why: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    #[serde(skip)]
    pub is_built_in: bool,
}

impl Source {
    /// For what safe-cli decides, and no rule does.
    fn ours(why: impl Into<String>) -> Self {
        Self { why: Some(why.into()), ..Self::default() }
    }

    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }
}

impl From<&Origin> for Source {
    fn from(origin: &Origin) -> Self {
        let Origin::File { name, line } = origin else { return Self::default() };
        Self {
            why: None,
            file: Some(name.to_string()),
            line: Some(*line),
            is_built_in: origin.is_built_in(),
        }
    }
}

impl<T> From<&Rule<T>> for Source {
    fn from(rule: &Rule<T>) -> Self {
        Self { why: rule.why.clone(), ..Self::from(&rule.origin) }
    }
}
