//! Joins a deleted and a new file into a rename, if at least half of the contents stayed.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::io;

use super::Pair;
use super::blob::{Blob, MAX_TEXT_BYTES};
use crate::workspace::{Error, at};

const MIN_SIMILARITY: u64 = 50;
/// Each deleted file is compared with each new one. With more than this, only files that moved
/// unchanged count as renamed. The patch is then longer, and gives the same result.
const MAX_COMPARED_FILES: usize = 500;
const MAX_COMPARED_BYTES: u64 = 2 * MAX_TEXT_BYTES;

/// The index of a pair that has one side only, and that side.
type Candidate<'a> = (usize, &'a Blob<'a>);

struct Rename {
    similarity: u64,
    deleted: usize,
    created: usize,
}

pub fn find(pairs: &mut Vec<Pair>, is_sha256: bool) -> Result<(), Error> {
    for find in [identical, similar] {
        // `git apply` needs a plain deletion where a path changes its type. In the order of paths,
        // what takes its place comes next.
        let replaces = |index: usize| {
            let previous = index.checked_sub(1).zip(pairs.get(index));
            previous.is_some_and(|(previous, pair)| pair.path().starts_with(pairs[previous].path()))
        };
        let is_alone = |index: usize| !replaces(index) && !replaces(index + 1);
        let (mut deleted, mut created) = (Vec::new(), Vec::new());
        for (index, pair) in pairs.iter().enumerate() {
            match (&pair.old, &pair.new) {
                (Some(old), None) if is_alone(index) => deleted.push((index, old)),
                (None, Some(new)) if is_alone(index) => created.push((index, new)),
                _ => {}
            }
        }
        if deleted.is_empty() || created.is_empty() {
            break;
        }
        for Rename { similarity, deleted, created } in find(&deleted, &created, is_sha256)? {
            if pairs[deleted].old.is_some() && pairs[created].old.is_none() {
                pairs[created].old = pairs[deleted].old.take();
                pairs[created].similarity = Some(similarity);
                pairs[created].needs_whole_file |= pairs[deleted].needs_whole_file;
            }
        }
        pairs.retain(|pair| pair.old.is_some() || pair.new.is_some());
    }
    Ok(())
}

fn identical(
    deleted: &[Candidate],
    created: &[Candidate],
    is_sha256: bool,
) -> Result<Vec<Rename>, Error> {
    let sizes = |side: &[Candidate]| side.iter().map(|(_, blob)| blob.size()).collect();
    let (old_sizes, new_sizes): (HashSet<_>, HashSet<_>) = (sizes(deleted), sizes(created));
    let key =
        |blob: &Blob| blob.id(is_sha256).map(|id| (id, blob.is_link())).map_err(at(blob.path));
    let mut sources: HashMap<_, VecDeque<_>> = HashMap::new();
    for (index, blob) in deleted.iter().filter(|(_, blob)| new_sizes.contains(&blob.size())) {
        sources.entry(key(blob)?).or_default().push_back(*index);
    }
    let mut renames = Vec::new();
    for &(created, blob) in created.iter().filter(|(_, blob)| old_sizes.contains(&blob.size())) {
        let source = sources.get_mut(&key(blob)?).and_then(VecDeque::pop_front);
        renames.extend(source.map(|deleted| Rename { similarity: 100, deleted, created }));
    }
    Ok(renames)
}

/// The best come first. A file can be in several.
fn similar(deleted: &[Candidate], created: &[Candidate], _: bool) -> Result<Vec<Rename>, Error> {
    let [deleted, created] = [deleted, created].map(|side| {
        let files = side.iter().filter(|(_, blob)| !blob.is_link());
        files.filter(|(_, blob)| (1..=MAX_TEXT_BYTES).contains(&blob.size())).collect::<Vec<_>>()
    });
    let bytes: u64 = deleted.iter().chain(&created).map(|(_, blob)| blob.size()).sum();
    if deleted.len().max(created.len()) > MAX_COMPARED_FILES || bytes > MAX_COMPARED_BYTES {
        return Ok(Vec::new());
    }
    let mut sources: HashMap<u64, Vec<(usize, u64)>> = HashMap::new();
    for (source, (_, blob)) in deleted.iter().enumerate() {
        for (line, bytes) in bytes_by_line(blob).map_err(at(blob.path))? {
            sources.entry(line).or_default().push((source, bytes));
        }
    }
    let mut renames = Vec::new();
    for &(created, new) in created {
        let mut shared = vec![0; deleted.len()];
        for (line, bytes) in bytes_by_line(new).map_err(at(new.path))? {
            for &(source, old_bytes) in sources.get(&line).into_iter().flatten() {
                shared[source] += bytes.min(old_bytes);
            }
        }
        for (&&(deleted, old), shared) in deleted.iter().zip(shared) {
            let similarity = (shared * 100 / old.size().max(new.size())).min(99);
            if similarity >= MIN_SIMILARITY {
                renames.push(Rename { similarity, deleted, created });
            }
        }
    }
    renames.sort_by_key(|rename| Reverse(rename.similarity));
    Ok(renames)
}

/// For the hash of each line of a text, how many bytes are in such lines.
fn bytes_by_line(blob: &Blob) -> io::Result<HashMap<u64, u64>> {
    let mut counts = HashMap::new();
    for line in blob.loaded()?.text().unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
        let mut hasher = DefaultHasher::new();
        hasher.write(line);
        *counts.entry(hasher.finish()).or_default() += line.len() as u64;
    }
    Ok(counts)
}
