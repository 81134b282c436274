//! The one privilege drop. Init runs it in every isolation tier, and the command inherits the result.
//!
//! It has two halves. [`forbid_gaining`] takes nothing that init has, so it runs early, while the
//! supervisor is still planning. [`drop_all`] runs when the set-up is done.

use nix::errno::Errno;
use nix::sys::prctl;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::error::{Context, Error, Layer};
use crate::sys;

/// Whether init has CAP_SETPCAP, which it needs to empty the bounding set.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SetPcap {
    /// Init made its user namespace, and so has every capability there.
    Certain,
    /// Init has what the user or the container engine gave it, which is usually nothing.
    Possible,
}

/// Makes sure that no `execve` gives a privilege to this process or to its descendants.
pub(super) fn forbid_gaining(setpcap: SetPcap) -> Result<(), Error> {
    let layer = if setpcap == SetPcap::Certain { Layer::Capabilities } else { Layer::Process };
    // At `execve`, uid 0 is given every capability of the bounding set.
    match empty_bounding_set() {
        // `no_new_privs` is enough alone, so the tiers that may lack CAP_SETPCAP go on.
        Err(Errno::EPERM) if setpcap == SetPcap::Possible => {}
        emptied => emptied.during(layer, "emptying the capability bounding set")?,
    }
    // This disables setuid bits and file capabilities. Landlock and seccomp also require it.
    prctl::set_no_new_privs().during(layer, "setting no_new_privs")
}

/// Leaves init with no capability, and closes it to the command. It follows [`forbid_gaining`].
pub(super) fn drop_all() -> Result<(), Error> {
    // Init stays outside Landlock and seccomp, and its memory holds the caller's command line. The
    // command has the same uid, but cannot trace or read a process that is not dumpable.
    prctl::set_dumpable(false).during(Layer::Process, "making init undumpable")?;
    drop_capabilities()
}

/// Empties the effective, permitted and inheritable sets, and with them the ambient set.
pub(super) fn drop_capabilities() -> Result<(), Error> {
    sys::drop_capabilities().during(Layer::Process, "dropping privileges")
}

fn empty_bounding_set() -> nix::Result<()> {
    // The kernel may know capabilities that we do not, so this counts up until it refuses a number.
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        match remove_capability_from_bounding_set(capability).errno() {
            Err(Errno::EINVAL) if number > 0 => break,
            removed => removed?,
        }
    }
    Ok(())
}
