//! Names and counts paths for a message.

use std::collections::HashSet;
use std::path::Path;

use crate::text::quoted;

/// How many names a message lists. The JSON has them all.
const MAX_NAMED: usize = 10;

pub fn some_of(paths: &[impl AsRef<Path>]) -> String {
    first_of(paths.iter().map(|path| quoted(path.as_ref())))
}

pub fn first_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let rest = names.len().saturating_sub(MAX_NAMED);
    let more = (rest > 0).then(|| format!("and {rest} more"));
    names.take(MAX_NAMED).chain(more).collect::<Vec<_>>().join(", ")
}

/// Each path counts once, and a directory only if nothing beneath it does.
pub fn count<'a>(paths: impl Iterator<Item = &'a Path>) -> u64 {
    let paths: HashSet<_> = paths.collect();
    let parents: HashSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    paths.difference(&parents).count() as u64
}
