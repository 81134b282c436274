//! Takes the old contents of a file from the repository's objects, if the host changed the file
//! before the workspace could store them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::blob::{Blob, Contents};
use super::{Scratch, in_patch};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::planner::{self, GitDirectories};
use crate::text::quoted;
use crate::workspace::record::{Change, Entry};
use crate::workspace::{Error, at};

/// Returns the old version of each of `changes` that has no stored contents.
pub fn fetch<'a>(
    caller: &Caller,
    git: &Git,
    root: &Path,
    changes: &[&'a Change],
    scratch: &Scratch,
) -> Result<HashMap<&'a Path, Blob<'a>>, Error> {
    let mut by_work_tree: BTreeMap<&Path, Vec<(&Path, Entry, &str)>> = BTreeMap::new();
    for &Change { path, old, old_blob, .. } in changes {
        let Some(old) = in_patch(*old).filter(|old| old.file.is_none()) else { continue };
        let id = old_blob.as_deref().ok_or_else(|| no_copy(path))?;
        let mut above = path.ancestors().skip(1);
        let top = above.find(|above| fs::exists(root.join(above).join(".git")).unwrap_or(false));
        by_work_tree.entry(top.ok_or_else(|| no_copy(path))?).or_default().push((path, old, id));
    }

    let mut blobs = HashMap::new();
    for (top, wanted) in by_work_tree {
        let repository = GitDirectories::at(caller, &root.join(top));
        let repository = repository.ok_or_else(|| no_copy(wanted[0].0))?;
        let stores = planner::object_stores(caller, &repository.common);
        let mut command = git.command(["cat-file", "--batch"]);
        command.empty_repository(repository.is_sha256, b"");
        command.env("GIT_OBJECT_DIRECTORY", repository.common.join("objects"));
        for store in stores {
            command.read(store);
        }
        let directory = scratch.directory("old")?;
        let batch = directory.join("batch");
        let ids: String = wanted.iter().map(|(_, _, id)| format!("{id}\n")).collect();
        command.run_into(ids.as_bytes(), &File::create(&batch).map_err(at(&batch))?)?;

        let mut answers = BufReader::new(File::open(&batch).map_err(at(&batch))?);
        for (path, entry, id) in wanted {
            let contents = next_blob(&mut answers, &directory.join(blobs.len().to_string()));
            let contents = contents.map_err(at(&batch))?.ok_or_else(|| no_copy(path))?;
            let blob = Blob { is_clean: true, ..Blob::new(path, entry, contents) };
            // An earlier command may have forged the object, which `cat-file` does not notice.
            if blob.id(repository.is_sha256).map_err(at(path))? != id {
                return Err(no_copy(path));
            }
            blobs.insert(path, blob);
        }
    }
    Ok(blobs)
}

/// Copies one answer of `cat-file --batch` to a new file. `None` if it is not a blob.
pub fn next_blob(answers: &mut impl BufRead, to: &Path) -> io::Result<Option<Contents>> {
    let mut header = String::new();
    answers.read_line(&mut header)?;
    let size = header.trim_end().split_once(" blob ").and_then(|(_, size)| size.parse().ok());
    let Some(size) = size else { return Ok(None) };
    io::copy(&mut answers.take(size), &mut File::create(to)?)?;
    answers.read_line(&mut header)?;
    Ok(Some(Contents::File { path: to.into(), size }))
}

fn no_copy(path: &Path) -> Error {
    let path = quoted(path);
    Error(format!("{path} has changed on the host too, and there is no copy of what it was"))
}
