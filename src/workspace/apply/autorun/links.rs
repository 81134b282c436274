//! The repository's links through which a tool reaches a file of another name, as with
//! `.envrc -> scripts/env.sh`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use super::{Match, matches};
use crate::workspace::apply::ignored::Sources;
use crate::workspace::apply::place::Directory;
use crate::workspace::record::{Change, Entry, Record};

/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;
/// How far beneath a matching name links are looked for. `.claude` can hold whole work trees.
const MAX_DEPTH: usize = 3;

#[derive(Default)]
pub struct Links {
    /// Each link's name, as a tool sees it, and the path in the repository that it leads to.
    targets: Vec<(PathBuf, PathBuf)>,
    /// The paths on the way to those.
    routes: HashSet<PathBuf>,
}

impl Links {
    /// This walks no whole tree. It looks at the sources, and in the directories above a change.
    pub fn find(
        record: &Record,
        repository: &Directory,
        sources: &Sources,
        changes: &[Change],
    ) -> Self {
        let mut directories = HashSet::new();
        for change in changes {
            let _ = change.path.ancestors().skip(1).all(|above| directories.insert(above));
        }
        directories.retain(|directory| !directory.iter().any(|name| name == "node_modules"));
        let beside = directories.into_iter().flat_map(|directory| children(repository, directory));
        let matching = |path: &Path| matches(path) != Match::No;
        let mut starts: BTreeSet<_> = beside.filter(|path| matching(path)).collect();
        starts.extend(sources.iter().filter(|path| matching(path)).map(Path::to_owned));

        let mut links = Self::default();
        let mut waiting: Vec<_> = starts.into_iter().map(|path| (path.clone(), path, 0)).collect();
        let mut seen = HashSet::new();
        while let Some((name, mut path, depth)) = waiting.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if read_link(repository, &path).is_some() {
                let Some(target) = links.follow(&record.repository, repository, &path) else {
                    continue;
                };
                links.targets.push((name.clone(), target.clone()));
                path = target;
            }
            for child in children(repository, &path).into_iter().filter(|_| depth < MAX_DEPTH) {
                let name = name.join(child.file_name().unwrap_or_default());
                if matching(&name) {
                    waiting.push((name, child, depth + 1));
                }
            }
        }
        links
    }

    /// The names that `path` has through the links.
    pub fn other_names(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.targets.iter().filter_map(move |(name, target)| {
            Some(name.iter().chain(path.strip_prefix(target).ok()?).collect())
        })
    }

    /// Whether a link would lead somewhere else after the change.
    pub fn would_redirect(&self, change: &Change) -> bool {
        [change.old, change.new].iter().flatten().any(Entry::is_link)
            && self.routes.contains(&change.path)
    }

    /// Resolves `path`, whose last parts need not exist. `None` if it ends outside the repository.
    fn follow(&mut self, top: &Path, repository: &Directory, path: &Path) -> Option<PathBuf> {
        let (mut reached, mut rest) = (top.to_owned(), path.to_owned());
        let mut links = 0..MAX_LINKS;
        while let Some(part) = rest.components().next() {
            let mut after: PathBuf = rest.components().skip(1).collect();
            match part {
                Component::ParentDir => _ = reached.pop(),
                Component::CurDir => {}
                part => reached.push(part),
            }
            let target = match reached.strip_prefix(top) {
                Ok(inside) => {
                    self.routes.insert(inside.into());
                    read_link(repository, inside)
                }
                Err(_) => reached.read_link().ok(),
            };
            if let Some(target) = target {
                links.next()?;
                reached.pop();
                after = target.join(after);
            }
            rest = after;
        }
        reached.strip_prefix(top).ok().map(Path::to_owned)
    }
}

fn read_link(repository: &Directory, path: &Path) -> Option<PathBuf> {
    repository.at(path, |place| place.read_link()).ok()?.map(PathBuf::from)
}

/// A tool cannot read what we cannot, so an error counts as an empty directory.
fn children(repository: &Directory, path: &Path) -> Vec<PathBuf> {
    let names = repository.at(path, |place| place.list()).ok().flatten();
    names.into_iter().flatten().map(|name| path.join(name)).collect()
}
