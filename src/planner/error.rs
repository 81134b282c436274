//! Why a policy cannot be held on this host.

use std::os::fd::RawFd;
use std::path::PathBuf;

use crate::binary::{self, Digest};
use crate::policy::{self, Origin};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Binary(#[from] binary::Error),
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
    #[error(transparent)]
    Policy(#[from] policy::Error),
    #[error(transparent)]
    Git(#[from] super::git::Error),
    #[error(transparent)]
    History(#[from] super::git::HistoryError),

    #[error("{origin}: {} does not exist; create it, or drop the grant (a policy can mark it \"optional\")", path.display())]
    Absent { origin: Origin, path: PathBuf },
    #[error("{origin}: {} leads through a link to {}, which does not exist; repair the link", path.display(), target.display())]
    Dangling { origin: Origin, path: PathBuf, target: PathBuf },
    #[error("{origin}: cannot reach {}: {cause}; check the path and its permissions", path.display())]
    Unreachable { origin: Origin, path: PathBuf, cause: String },
    #[error(
        "{origin}: the sandbox has its own {own}; drop the rule (single devices can be named, and --keep-fd passes an open file)"
    )]
    OwnTree { origin: Origin, own: &'static str },
    #[error("{origin}: {} is your home or above it; start from the project's directory, or name what is needed", path.display())]
    Home { origin: Origin, path: PathBuf },
    #[error("{origin}: writing to {} would let the command change safe-cli's own {}; grant a narrower directory", path.display(), own.display())]
    OwnState { origin: Origin, path: PathBuf, own: PathBuf },
    #[error("{origin}: the link {} is in a writable grant, so a command could have made it; if you mean {}, name that", link.display(), target.display())]
    PlantedLink { origin: Origin, link: PathBuf, target: PathBuf },
    #[error("{origin}: {} does not exist, so this denies nothing; check its spelling, or use a pattern such as '**/NAME' or an \"optional\" deny, which may match nothing", path.display())]
    AbsentDeny { origin: Origin, path: PathBuf },
    #[error("{origin}: cannot search {} for what is denied: {cause}; deny that directory, or grant less", path.display())]
    Unsearchable { origin: Origin, path: PathBuf, cause: String },
    #[error("{origin}: over {most} paths are denied; deny their directories instead")]
    TooManyDenies { origin: Origin, most: usize },
    #[error("{origin}: cannot link {} to the granted {}: {}; move what is in the way", link.display(), target.display(), cause.desc())]
    HomeLink { origin: Origin, link: PathBuf, target: PathBuf, cause: nix::Error },
    #[error("{} is a version manager's shim, and would run another version without its files; add {flags}", shim.display())]
    UngrantedShim { shim: PathBuf, flags: String },
    #[error("{origin}: the command needs {} to start, and this denies it; narrow the deny", path.display())]
    DeniedCommand { origin: Origin, path: PathBuf },
    #[error("cannot start in {}: it is not a directory that you can reach", .0.display())]
    WorkingDirectory(PathBuf),
    #[error("--keep-fd {fd} {problem}")]
    KeptDescriptor { fd: RawFd, problem: &'static str },

    #[error(
        "{0} is not of the form http://[USER:PASSWORD@]HOST[:PORT]; set it so, or unset it to connect directly"
    )]
    UpstreamProxy(String),
    #[error(
        "the key in {variable} would also reach the command, in {place}; leave that out, as the broker adds the key"
    )]
    KeyExposed { variable: String, place: String },
    #[error("there can be {0} forwarded ports and routes together; use fewer")]
    TooManyListeners(usize),

    #[error("no command was given; put one after --")]
    NoCommand,
    #[error("{origin}: this policy is for {}, not {}; run that, or use another policy", expected.display(), found.display())]
    OtherCommand { origin: Origin, expected: PathBuf, found: PathBuf },
    #[error("{origin}: {} (or a script's interpreter or package) has changed: the sha256 digest is {found}, not the pinned {expected}; if you trust the change, pin it again with `safe-cli pin`", path.display())]
    Mismatch { origin: Origin, path: PathBuf, expected: Digest, found: Digest },
    #[error("{origin}: that sha256 digest covers {} alone, and not its interpreter and package; use the one that `safe-cli pin` prints", path.display())]
    PartialPin { origin: Origin, path: PathBuf },
    #[error("the pin cannot hold, because the sandbox could write {}; install the command elsewhere, or narrow the write grant", .0.display())]
    WritablePin(PathBuf),

    #[error(
        "{origin}: the policy requires Landlock ABI {needed}, and this kernel has {found}; use a newer kernel, or lower the requirement"
    )]
    OldLandlock { origin: Origin, needed: u8, found: u8 },
    #[error(
        "{origin}: Landlock ABI {abi} cannot tell one Unix socket from another; allow \"@unix-sockets\" to open every socket under a grant"
    )]
    SocketsNotHeld { origin: Origin, abi: u8 },
    #[error(
        "{limit} needs a delegated cgroup, and {problem}; start under `systemd-run --user --scope -p Delegate=yes`, or name an empty one with --cgroup or in the config"
    )]
    NoCgroup { limit: &'static str, problem: String },
    #[error("--isolation landlock cannot hold {what}; {instead}, or use full isolation")]
    NeedsNamespaces { what: String, instead: &'static str },
    #[error(
        "the policy does not allow {0}, so no command can run; add \"extends\": [\"default\"], or allow \"@basic\""
    )]
    CannotStart(&'static str),
    #[error(
        "the seccomp filter has {0} instructions, and the kernel takes 4,096; compare fewer arguments"
    )]
    LongFilter(usize),
}
