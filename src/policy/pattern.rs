//! Denies that are patterns, in the syntax of `.gitignore`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;
use unicode_normalization::UnicodeNormalization;

use super::{Error, PathRule, Place, Policy, Rule};
use crate::host::Caller;

#[derive(Debug, Clone, PartialEq)]
pub struct DenyPattern {
    /// As the user wrote it.
    pub text: String,
    /// The directory that `glob` starts from. With none it matches at any depth, beneath every
    /// grant that is not a built-in policy's.
    pub base: Option<PathBuf>,
    pub glob: String,
    /// It starts with `!`, and takes back what earlier patterns of the same layer match.
    pub is_exception: bool,
}

impl DenyPattern {
    /// `None` for a plain path. `directory` makes a path of the text before the first wildcard.
    pub(super) fn parse(
        text: &str,
        directory: impl FnOnce(&str) -> Result<PathBuf, String>,
    ) -> Result<Option<Self>, String> {
        let rest = text.strip_prefix('!').unwrap_or(text);
        let is_exception = rest.len() < text.len();
        let Some(wildcard) = rest.find(['*', '?', '[']).or(is_exception.then_some(rest.len()))
        else {
            return Ok(None);
        };
        if rest.starts_with(char::is_whitespace) {
            return Err(format!(
                "the pattern \"{text}\" starts with a space; remove it, or put a \\ before it"
            ));
        }
        let name = rest.trim_end_matches('/');
        let (base, glob) = if !name.contains('/') || rest.starts_with("**/") {
            (None, rest)
        } else {
            let start = name[..wildcard.min(name.len())].rfind('/').map_or(0, |slash| slash + 1);
            (Some(directory(&rest[..start])?), &rest[start..])
        };
        if glob.trim_end_matches('/').split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(format!(
                "the pattern \"{text}\" can match nothing; remove its empty, . or .. part"
            ));
        }
        if let Err(error) = GitignoreBuilder::new("/").add_line(None, &format!("/{glob}")) {
            return Err(format!("{error}; put a \\ before a character that is meant literally"));
        }
        Ok(Some(Self { text: text.into(), base, glob: glob.into(), is_exception }))
    }

    /// `base`, free of links.
    pub fn real_base(&self, caller: &Caller) -> Option<PathBuf> {
        let base = self.base.as_ref()?;
        Some(caller.resolve(base).map_or(base.clone(), |found| found.path))
    }

    /// The pattern as a line of a `.gitignore` in the root directory, without an exception's `!`.
    /// Match it against paths that have been through [`Self::normalize`].
    pub fn line(&self, caller: &Caller) -> Result<String, String> {
        let line = match self.real_base(caller) {
            None => format!("**/{}", self.glob.trim_start_matches("**/")),
            Some(base) => {
                let problem =
                    || format!("{} is not UTF-8, so no pattern can start there", base.display());
                let text = base.to_str().ok_or_else(problem)?;
                format!("{}/{}", Self::escape(text.trim_end_matches('/')), self.glob)
            }
        };
        Ok(line.nfc().collect())
    }

    /// `path` in Unicode's composed form. An accented letter can be one character or two, and
    /// nobody can see which a file's name has.
    pub fn normalize(path: &Path) -> Cow<'_, Path> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_ascii() {
            return path.into();
        }
        let mut composed = Vec::new();
        for chunk in bytes.utf8_chunks() {
            composed.extend(chunk.valid().nfc().collect::<String>().bytes());
            composed.extend(chunk.invalid());
        }
        PathBuf::from(OsString::from_vec(composed)).into()
    }

    /// A glob that matches `name` and nothing else.
    pub fn escape(name: &str) -> String {
        let mut glob = String::new();
        for letter in name.chars() {
            glob.extend("*?[]{}\\".contains(letter).then_some('\\'));
            glob.push(letter);
        }
        match glob.strip_suffix(' ') {
            Some(start) => format!("{start}\\ "),
            None => glob,
        }
    }
}

impl Policy {
    /// Adds the value of a `--deny`: a path or a pattern, from the current directory.
    pub fn add_deny(&mut self, caller: &Caller, rule: Rule<PathBuf>) -> Result<(), Error> {
        // The quotes that keep the shell from expanding a pattern also keep it from expanding `~`.
        let directory = |text: &str| match text.strip_prefix("~/") {
            Some(rest) => Ok(caller.home.join(rest)),
            None if text.contains('$') && !Path::new(text).exists() => {
                Err(format!("{text} does not exist; leave the variable outside the quotes"))
            }
            None => caller.absolute(Path::new(text)).map_err(|error| error.to_string()),
        };
        let text = rule.value.to_string_lossy();
        let pattern =
            DenyPattern::parse(&text, directory).map_err(|problem| rule.origin.error(problem))?;
        // In a `.gitignore`, a leading slash stands for the current directory. Both readings are denied.
        if let Some(pattern) = pattern.as_ref().filter(|_| text.starts_with('/'))
            && let Some((cwd, base)) = caller.cwd.as_ref().zip(pattern.base.as_ref())
        {
            let base = Some(cwd.join(base.strip_prefix("/").unwrap_or(base)));
            self.deny_patterns.push(rule.origin.rule(DenyPattern { base, ..pattern.clone() }));
        }
        let Rule { value: mut path, why, origin } = rule;
        // A plain path that names nothing can have been meant in either of those two ways.
        if pattern.is_none() && path.symlink_metadata().is_err() {
            let from_home = path.strip_prefix("~").map(|rest| caller.home.join(rest));
            let from_here = path.strip_prefix("/").map(PathBuf::from);
            let from_here = from_here.ok().filter(|rest| rest.symlink_metadata().is_ok());
            path = from_home.ok().or(from_here).unwrap_or(path);
        }
        let place = Place { relative: path.is_relative(), optional: false, path };
        self.push_deny(Rule { value: place, why, origin }, pattern);
        Ok(())
    }

    /// A real name can have a wildcard in it, as `app/[id]` does, so a pattern also denies the
    /// file of exactly its name.
    pub(super) fn push_deny(&mut self, mut rule: PathRule, pattern: Option<DenyPattern>) {
        let Some(pattern) = pattern else { return self.deny.push(rule) };
        let (why, origin) = (rule.why.clone(), rule.origin.clone());
        self.deny_patterns.push(Rule { value: pattern, why, origin });
        if rule.value.path.symlink_metadata().is_ok() {
            rule.value.optional = true;
            self.deny.push(rule);
        }
    }
}
