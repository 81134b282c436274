//! Why git cannot be made to work honestly inside, or be kept safe on the host.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read git's settings in {}: {cause}; mend the file or its permissions", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error(
        "GIT_CONFIG_COUNT is {0:?} in the sandbox, which is no count; mend or drop the rule that sets it"
    )]
    ConfigCount(OsString),
}
