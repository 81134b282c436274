//! A sandbox that waits for its command.

use std::ffi::{OsStr, OsString};

use super::{Child, Error, Output, request};

/// From [`Command::prepare`](super::Command::prepare). It runs one command, and dies if dropped.
#[derive(Debug)]
pub struct Prepared(pub(super) Option<Child>);

impl Drop for Prepared {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Child::dismiss);
    }
}

impl Prepared {
    /// `words` are the program and its arguments.
    pub fn spawn(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Child, Error> {
        let words: Vec<OsString> = words.into_iter().map(|word| word.as_ref().into()).collect();
        let request = request::encode_command(&words)?;
        let mut child = self.0.take().expect("only this and the drop take it");
        child.ask(&request).map(|()| child)
    }

    pub fn output(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Output, Error> {
        self.spawn(words)?.wait_with_output()
    }
}
