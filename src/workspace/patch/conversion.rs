//! Puts a patch in git's terms.
//!
//! `git apply` reads a file through its clean filter, encoding and line-ending conversion, and writes
//! it back through their opposites. So the old side must be what git reads, and the new side
//! something for which git writes the command's file. That is what git would record, or else the
//! file as it is, if git would lose a part of it.

use std::path::Path;

use super::attributes::{self, Attributes, Conversion};
use super::blob::{Blob, Contents};
use super::filters::{self, Filters};
use super::{Pair, Scratch};
use crate::confined_git::Git;
use crate::host::{self, Caller};
use crate::planner::{GitDirectories, GitSettings};
use crate::text::quoted;
use crate::workspace::lfs::{self, Pointer};
use crate::workspace::{Error, at};

/// The furthest that git goes in converting a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    None,
    LineEndings,
    Ident,
    /// A filter program of the user's, or an encoding.
    Filter,
    /// Its pointers are simple enough to make without the program.
    Lfs,
}

pub fn convert(
    caller: &Caller,
    git: &Git,
    root: &Path,
    repository: &GitDirectories,
    scratch: &Scratch,
    pairs: &mut Vec<Pair>,
) -> Result<(), Error> {
    let settings = GitSettings::read(caller, Some(repository));
    // `git apply` reads with the host's attributes. If the patch changes them, it writes some files
    // with the old ones and some with the new.
    let mut rules = vec![Attributes::read(caller, &settings, root, repository, pairs)];
    rules.push(rules[0].after(pairs)?);
    rules.dedup();
    let mut candidates = take_candidates(&settings, &rules, pairs)?;
    if candidates.is_empty() {
        return Ok(());
    }

    let (drivers, count) = Default::default();
    let mut filters = Filters { caller, git, root, settings: &settings, drivers, scratch, count };
    let paths: Vec<_> = candidates.iter().map(Pair::path).collect();
    let mut kinds = vec![Vec::new(); paths.len()];
    for (number, attributes) in rules.iter().enumerate() {
        let directory = scratch.directory(&format!("attributes-{number}"))?;
        for (kinds, conversion) in kinds.iter_mut().zip(attributes.ask(git, &directory, &paths)?) {
            kinds.push(kind_of(conversion, &mut filters));
        }
    }

    let store = lfs::Store::new(caller, &settings, &repository.common);
    let takes_pointers = store.is_writable() && always_smudges(&settings, root);
    let mut others = Vec::new();
    for (mut pair, kinds) in candidates.drain(..).zip(kinds) {
        let furthest = kinds.iter().copied().filter(|kind| *kind != Kind::Lfs).max();
        if kinds[0] == Kind::Lfs {
            if settings.has("lfs.clean") {
                return Err(unconvertible(pair.path(), "Git LFS has an extension"));
            }
            // LFS writes out as it is whatever is not a pointer.
            let store = (takes_pointers && furthest.is_none()).then_some(&store);
            use_pointers(&mut pair, store).map_err(at(pair.path()))?;
            pairs.push(pair);
        } else if let Some(kind) = furthest.filter(|kind| *kind != Kind::None) {
            others.push((pair, kind));
        } else {
            pairs.push(pair);
        }
    }
    if let Some((first, _)) = others.iter().max_by_key(|(_, kind)| *kind) {
        let first = quoted(first.path());
        convert_with_git(&filters, &rules, &mut others).map_err(|error| {
            Error(format!(
                "converting files such as {first} as their attributes ask failed: {error}"
            ))
        })?;
    }
    pairs.extend(others.into_iter().map(|(pair, _)| pair));
    Ok(())
}

/// Removes and returns the pairs that git may convert. For most repositories there are none.
fn take_candidates<'a>(
    settings: &GitSettings,
    rules: &[Attributes],
    pairs: &mut Vec<Pair<'a>>,
) -> Result<Vec<Pair<'a>>, Error> {
    let mention = |words: [&str; 3]| {
        rules.iter().any(|attributes| words.iter().any(|word| attributes.mentions(word)))
    };
    let has_filters = mention(["filter", "ident", "working-tree-encoding"]);
    if !has_filters && !mention(["text", "eol", "crlf"]) && !has_autocrlf(settings) {
        return Ok(Vec::new());
    }
    let mut candidates = Vec::new();
    for mut pair in std::mem::take(pairs) {
        let failed = at(pair.path());
        if let (Some(old), Some(new)) = (&pair.old, &pair.new)
            && old.mode == new.mode
            && old.has_contents_of(new).map_err(&failed)?
        {
            continue;
        }
        let mut may_convert = false;
        for file in pair.old.iter().chain(&pair.new).filter(|blob| !blob.is_link()) {
            may_convert |= has_filters || has_carriage_return(file).map_err(&failed)?;
        }
        // In the scratch repository, this file would take the place of the attributes.
        if may_convert && pair.path().ends_with(attributes::FILE_NAME) {
            pair.needs_whole_file = has_mixed_endings(&pair).map_err(&failed)?;
            may_convert = false;
        }
        if may_convert { &mut candidates } else { &mut *pairs }.push(pair);
    }
    Ok(candidates)
}

fn has_autocrlf(settings: &GitSettings) -> bool {
    let value = settings.value("core.autocrlf").unwrap_or_default().to_ascii_lowercase();
    !matches!(&*value, b"" | b"false" | b"no" | b"off" | b"0")
}

/// Also notes a filter that must run.
fn kind_of(conversion: Conversion, filters: &mut Filters) -> Kind {
    if let Some(driver) = conversion.filter {
        let commands = filters::commands(filters.settings, &driver);
        let is_lfs = |line: &&[u8]| line.starts_with(b"git-lfs ") || line.starts_with(b"git lfs ");
        if commands.iter().any(Option::is_some) {
            if commands.iter().flatten().all(is_lfs) {
                return Kind::Lfs;
            }
            filters.drivers.insert(driver);
            return Kind::Filter;
        }
    }
    if conversion.has_encoding {
        Kind::Filter
    } else if conversion.has_ident {
        Kind::Ident
    } else if conversion.is_text.unwrap_or(has_autocrlf(filters.settings)) {
        Kind::LineEndings
    } else {
        Kind::None
    }
}

/// LFS can be set to leave some pointers in the work tree.
fn always_smudges(settings: &GitSettings, root: &Path) -> bool {
    let has = |text: &[u8], word: &[u8]| memchr::memmem::find(text, word).is_some();
    let shared = host::read_settings(&root.join(".lfsconfig")).unwrap_or_default();
    !filters::commands(settings, b"lfs").iter().flatten().any(|line| has(line, b"--skip"))
        && !["lfs.fetchinclude", "lfs.fetchexclude"].iter().any(|name| settings.has(name))
        && !has(&shared.to_ascii_lowercase(), b"fetch")
        && std::env::var_os("GIT_LFS_SKIP_SMUDGE").is_none()
}

/// The new side becomes a pointer only if there is a store for its contents.
fn use_pointers(pair: &mut Pair, store: Option<&lfs::Store>) -> std::io::Result<()> {
    let new = pair.new.as_mut().filter(|_| store.is_some());
    for (file, store) in [(pair.old.as_mut(), None), (new, store)] {
        let Some(file) = file.filter(|file| !file.is_clean) else { continue };
        if file.loaded()?.text().is_some_and(lfs::needs_no_pointer) {
            continue;
        }
        let pointer = Pointer::of(file.reader()?)?;
        if let Some(store) = store {
            store.add(&pointer, file.reader()?)?;
        }
        file.contents = Contents::Bytes(pointer.text());
    }
    Ok(())
}

fn convert_with_git(
    filters: &Filters,
    rules: &[Attributes],
    pairs: &mut [(Pair, Kind)],
) -> Result<(), Error> {
    let reproduces = |trials: &[(&Blob, &Blob)]| {
        let mut results = vec![true; trials.len()];
        for attributes in rules {
            let more = filters.reproduces(attributes, trials)?;
            results.iter_mut().zip(more).for_each(|(result, more)| *result &= more);
        }
        Ok::<_, Error>(results)
    };
    let olds = pairs.iter().filter_map(|(pair, _)| pair.old.as_ref().filter(|old| !old.is_clean));
    let mut clean_olds = filters.clean(&rules[0], &olds.collect::<Vec<_>>())?.into_iter();
    let news: Vec<_> = pairs.iter().filter_map(|(pair, _)| pair.new.as_ref()).collect();
    let clean_news = filters.clean(&rules[0], &news)?;
    let clean_is_exact = reproduces(&clean_news.iter().zip(news.clone()).collect::<Vec<_>>())?;
    let lossy = news.iter().zip(&clean_is_exact).filter(|(_, is_exact)| !**is_exact);
    let lossy: Vec<_> = lossy.map(|(&new, _)| (new, new)).collect();
    let mut raw_is_exact = reproduces(&lossy)?.into_iter();
    let mut clean_news = clean_news.into_iter().zip(clean_is_exact);

    for (pair, kind) in pairs {
        let failed = at(pair.path());
        let mut keeps_old = false;
        if let Some((clean, is_exact)) = pair.new.as_ref().and_then(|_| clean_news.next()) {
            if !is_exact && raw_is_exact.next() == Some(true) {
                keeps_old = *kind == Kind::LineEndings && is_edit_of_text(pair).map_err(&failed)?;
            } else if is_exact || *kind != Kind::Filter {
                // If neither is exact, git itself decides the line endings or the `$Id$`.
                pair.new = Some(clean);
            } else {
                let reason = "git would write other contents for it than the command did";
                return Err(unconvertible(pair.path(), reason));
            }
        }
        if let Some(old) = pair.old.as_mut().filter(|old| !old.is_clean) {
            *old = clean_olds.next().filter(|_| !keeps_old).unwrap_or(old.clone());
        }
        pair.needs_whole_file = has_mixed_endings(pair).map_err(&failed)?;
    }
    Ok(())
}

/// `git apply` leaves a file's line endings alone if an old line in its hunks ends in CRLF. So an
/// edit of a file that was committed with CRLF needs no conversion, and shows only the edited lines.
fn is_edit_of_text(pair: &Pair) -> std::io::Result<bool> {
    let (Some(old), Some(new)) = (&pair.old, &pair.new) else { return Ok(false) };
    let (old, new) = (old.loaded()?, new.loaded()?);
    Ok(old.text().zip(new.text()).is_some_and(|(old, new)| old != new))
}

/// The hunks of such a file might have none of the lines that end in CRLF.
fn has_mixed_endings(pair: &Pair) -> std::io::Result<bool> {
    let old = pair.old.as_ref().map(Blob::loaded).transpose()?;
    let text = old.as_ref().and_then(Blob::text).unwrap_or_default();
    let with_return = memchr::memmem::find_iter(text, b"\r\n").count();
    Ok(with_return > 0 && with_return < memchr::memchr_iter(b'\n', text).count())
}

fn has_carriage_return(file: &Blob) -> std::io::Result<bool> {
    let mut found = false;
    file.each_chunk(|chunk| {
        found |= memchr::memchr(b'\r', chunk).is_some();
        Ok(())
    })?;
    Ok(found)
}

fn unconvertible(path: &Path, reason: &str) -> Error {
    Error(format!("no patch can hold {}, since {reason}", quoted(path)))
}
