//! Chooses modification times, so that make and cargo never take a stale output for a fresh one.
//!
//! The host may have edited or built since the repository was copied. So a source file must look
//! newer than all that the host built, and an output older than all that the host edited.

use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};

use crate::workspace::record::{Class, Entry, Record, Step, Time};

/// The time by the clock that file systems use, which lags behind the exact one.
pub fn now() -> Time {
    let now = clock_gettime(ClockId::CLOCK_REALTIME_COARSE).expect("Linux has this clock");
    (now.tv_sec(), now.tv_nsec())
}

/// Gives the source files the present time.
pub fn set_for_sources(steps: &mut [Step]) {
    let files = installed(steps, Class::Source);
    let first = add(now(), -(files.len() as i64));
    space_out(files, first);
}

/// Gives each ignored file that a run wrote the time when that run began. The record has this for
/// the first and the last run, and those between count as the first.
pub fn set_for_ignored(steps: &mut [Step], record: &Record) {
    let mut files = installed(steps, Class::Ignored);
    for start in [record.copied.max(record.created), record.created] {
        let later;
        (later, files) = files.into_iter().partition(|file| file.modified >= start);
        space_out(later, add(start, 1));
    }
}

fn installed(steps: &mut [Step], class: Class) -> Vec<&mut Entry> {
    let steps = steps.iter_mut().filter(|step| step.change.class == class && !step.is_noop());
    steps.filter_map(|step| step.installed.as_mut()).filter(|entry| !entry.is_dir()).collect()
}

/// Keeps the files' order, a nanosecond apart. Equal times stay equal.
fn space_out(mut files: Vec<&mut Entry>, first: Time) {
    files.sort_unstable_by_key(|file| file.modified);
    for (equal, rank) in files.chunk_by_mut(|one, next| one.modified == next.modified).zip(0..) {
        equal.iter_mut().for_each(|file| file.modified = add(first, rank));
    }
}

fn add((seconds, nanoseconds): Time, more: i64) -> Time {
    let sum = TimeSpec::new(seconds, nanoseconds) + TimeSpec::new(0, more);
    (sum.tv_sec(), sum.tv_nsec())
}
