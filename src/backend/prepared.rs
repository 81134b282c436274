//! A sandbox that waits for its command.

use std::ffi::{OsStr, OsString};

use super::{Child, Error, Output, request};

/// From [`Command::prepare`](super::Command::prepare). It runs one command, and dies if dropped.
#[derive(Debug)]
pub struct Prepared(pub(super) Child);

impl Prepared {
    /// `words` are the program and its arguments.
    pub fn spawn(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Child, Error> {
        let words: Vec<OsString> = words.into_iter().map(|word| word.as_ref().into()).collect();
        self.0.ask(&request::encode_command(&words)?).map(|()| self.0)
    }

    pub fn output(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Output, Error> {
        self.spawn(words)?.wait_with_output()
    }
}
