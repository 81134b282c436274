//! Walks the granted trees for what a deny's pattern matches, and for other names of a denied file.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::errno::Errno;

use crate::host::{self, Caller, Resolved};
use crate::planner::{Error, Tree, grants};
use crate::policy::{DenyPattern, Origin, Policy, Rule};
use launcher::plan::Kind;

/// A path, and the rule that matches it.
type Found<'a> = (&'a Origin, PathBuf);

/// The policy's patterns, and the paths that they match, each with its rule. With no pattern it reads
/// nothing.
pub(super) fn matches<'a>(
    caller: &Caller,
    policy: &'a Policy,
    tree: &Tree,
) -> Result<(Matcher, Vec<Found<'a>>), Error> {
    let patterns = &policy.deny_patterns;
    let Some(first) = patterns.first() else { return Ok(Default::default()) };
    let users = users_grants(caller, policy)?;
    let mut roots = BTreeSet::new();
    let mut lines = Vec::new();
    for rule in patterns {
        let is_exception = rule.value.is_exception;
        match &rule.value.real_base(caller) {
            _ if is_exception => {}
            None => roots.extend(users.iter().cloned()),
            Some(base) if tree.host(base).is_some() => _ = roots.insert(base.clone()),
            Some(base) => {
                let granted = tree.beneath(base).filter(|(_, kind)| matches!(kind, Kind::Bind(_)));
                roots.extend(granted.map(|(path, _)| path.to_owned()));
            }
        }
        let line = rule.value.line(caller).map_err(|problem| rule.origin.error(problem))?;
        lines.push(if is_exception { format!("!{line}") } else { line });
    }
    let all = Matcher::new(patterns, &lines, |_| true)?;
    let anchored =
        Matcher::new(patterns, &lines, |pattern| pattern.base.is_some() || pattern.is_exception)?;

    // A grant can name a link that is outside every tree that is walked.
    let mut found = Vec::new();
    for link in grants::of_user(caller, policy).into_iter().flat_map(|grant| grant.links) {
        found.extend(all.find(&link.path, false).map(|index| (Some(index), link.path)));
    }
    for root in outermost(&roots) {
        // As in git, a pattern with no base does not match the directory that it is given in.
        let is_above_cwd =
            |path: &Path| caller.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(path));
        let whole = root.ancestors().find_map(|above| {
            let matcher = if is_above_cwd(above) { &anchored } else { &all };
            matcher.find(above, above != root || root.is_dir())
        });
        match whole {
            Some(index) => found.push((Some(index), root.clone())),
            None => found.extend(walk(root, &first.origin, |path, is_directory| {
                all.find(path, is_directory)
            })?),
        }
    }
    found.sort();
    let found = found.into_iter().map(|(index, path)| (&patterns[index.unwrap_or(0)].origin, path));
    Ok((all, found.collect()))
}

/// Every name that a denied file has beneath the user's grants. It reads nothing unless such a
/// file has a second name somewhere.
pub(super) fn hard_links<'a>(
    caller: &Caller,
    policy: &Policy,
    tree: &Tree,
    denied: impl Iterator<Item = (&'a Origin, &'a Resolved)>,
) -> Result<Vec<(Origin, PathBuf)>, Error> {
    let (mut origins, mut files) = (Vec::new(), HashMap::new());
    for (origin, found) in denied {
        if let Some(about) =
            found.about.as_ref().filter(|about| about.is_file() && about.nlink() > 1)
        {
            files.insert((about.dev(), about.ino()), origins.len());
            origins.push(origin);
        }
    }
    let Some(first) = origins.first() else { return Ok(Vec::new()) };
    let find = |path: &Path| {
        let about = path.symlink_metadata().ok()?;
        files.get(&(about.dev(), about.ino())).copied()
    };
    let mut found = Vec::new();
    for root in outermost(&users_grants(caller, policy)?).filter(|root| tree.host(root).is_some()) {
        found.extend(find(root).map(|index| (Some(index), root.clone())));
        found.extend(walk(root, first, |path, _| find(path))?);
    }
    Ok(found.into_iter().map(|(index, path)| (origins[index.unwrap_or(0)].clone(), path)).collect())
}

/// What the user grants, as against the system's files and toolchains of the built-in policies.
fn users_grants(caller: &Caller, policy: &Policy) -> Result<BTreeSet<PathBuf>, Error> {
    let mut paths = BTreeSet::new();
    for rules in [&policy.read, &policy.write, policy.home.as_slice()] {
        let grants = grants::resolve_all(caller, policy, rules)?.into_iter();
        let grants = grants.filter(|(rule, _)| !rule.origin.is_built_in());
        paths.extend(grants.map(|(_, found)| found.path));
    }
    Ok(paths)
}

fn outermost(paths: &BTreeSet<PathBuf>) -> impl Iterator<Item = &PathBuf> {
    paths.iter().filter(|path| !path.ancestors().skip(1).any(|above| paths.contains(above)))
}

/// The paths beneath `root` for which `find` returns a number, with that number. A directory that
/// cannot be listed could have any name in it, so it is returned too, with none.
fn walk(
    root: &Path,
    origin: &Origin,
    find: impl Fn(&Path, bool) -> Option<usize> + Sync,
) -> Result<Vec<(Option<usize>, PathBuf)>, Error> {
    let walked = host::tree::each_directory(root, |relative, found| {
        let mut path: PathBuf = root.iter().chain(relative).collect();
        let entries = match host::tree::list(&path) {
            Ok((_, entries)) => entries,
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(Vec::new()),
            Err(Errno::EACCES) => {
                found.push((None, path));
                return Ok(Vec::new());
            }
            Err(error) => return Err((relative.into(), error.into())),
        };
        let mut below = Vec::new();
        for (name, kind) in entries {
            path.push(&name);
            match find(&path, kind == libc::S_IFDIR) {
                Some(index) => found.push((Some(index), path.clone())),
                None if kind == libc::S_IFDIR => below.push(relative.join(name)),
                None => {}
            }
            path.pop();
        }
        Ok(below)
    });
    walked.map_err(|(path, error)| Error::Unsearchable {
        origin: origin.clone(),
        path,
        cause: host::describe(&error),
    })
}

/// One `.gitignore` for each layer of the policy, since an exception must not lift another's deny.
#[derive(Default)]
pub(super) struct Matcher {
    layers: Vec<Gitignore>,
    lines: Vec<String>,
}

impl Matcher {
    /// `lines` has the line of each pattern.
    fn new(
        patterns: &[Rule<DenyPattern>],
        lines: &[String],
        is_wanted: impl Fn(&DenyPattern) -> bool,
    ) -> Result<Self, Error> {
        let wanted: Vec<_> =
            patterns.iter().zip(lines).filter(|(rule, _)| is_wanted(&rule.value)).collect();
        let mut layers = Vec::new();
        for layer in wanted.chunk_by(|(one, _), (other, _)| one.origin.is_same_layer(&other.origin))
        {
            let mut builder = GitignoreBuilder::new("/");
            for (rule, line) in layer {
                builder
                    .add_line(None, line)
                    .map_err(|error| rule.origin.error(error.to_string()))?;
            }
            layers
                .push(builder.build().map_err(|error| layer[0].0.origin.error(error.to_string()))?);
        }
        Ok(Self { layers, lines: lines.into() })
    }

    /// The index of the pattern that denies `path`.
    pub fn find(&self, path: &Path, is_directory: bool) -> Option<usize> {
        let path = DenyPattern::normalize(path);
        self.layers.iter().find_map(|layer| match layer.matched(&path, is_directory) {
            Match::Ignore(glob) => {
                Some(self.lines.iter().position(|line| line == glob.original()).unwrap_or(0))
            }
            Match::Whitelist(_) | Match::None => None,
        })
    }
}
