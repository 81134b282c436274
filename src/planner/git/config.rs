//! The syntax of git's config files. Asking git itself would run the repository's settings.
//!
//! The parser follows `config.c` step by step: a file that meant one thing here and another to git
//! would get a setting past the checks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host::{self, Caller};

/// As many as git follows.
pub(super) const MAX_INCLUDE_DEPTH: usize = 10;

/// Each setting repeats its section's header, so a longer one could exhaust memory.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_SETTINGS: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Setting {
    /// `section.key`, in lower case.
    pub name: String,
    pub subsection: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

impl Setting {
    /// From a name as `git config` takes it: `section.key` or `section.subsection.key`.
    pub fn new(full_name: &[u8], value: impl Into<Vec<u8>>) -> Option<Self> {
        let (first, last) = (memchr::memchr(b'.', full_name)?, memchr::memrchr(b'.', full_name)?);
        let (section, key) = (&full_name[..first], &full_name[last + 1..]);
        let is_word = |word: &[u8]| !word.is_empty() && word.iter().copied().all(is_key_byte);
        if !is_word(section) || !is_word(key) || !key[0].is_ascii_alphabetic() {
            return None;
        }
        Some(Self {
            name: String::from_utf8([section, b".", key].concat().to_ascii_lowercase()).ok()?,
            subsection: (first < last).then(|| full_name[first + 1..last].to_vec()),
            value: value.into(),
        })
    }

    /// The name as `git config` takes it, for a message.
    pub fn full_name(&self) -> String {
        match &self.subsection {
            Some(inner) => self.name.replacen('.', &format!(".{}.", inner.escape_ascii()), 1),
            None => self.name.clone(),
        }
    }

    /// The value as a path, from `base` if it is relative.
    pub fn path(&self, caller: &Caller, base: &Path) -> PathBuf {
        self.path_from(&caller.home, base)
    }

    pub fn path_from(&self, home: &Path, base: &Path) -> PathBuf {
        let value = self.value.strip_prefix(b":(optional)").unwrap_or(&self.value);
        let path = Path::new(OsStr::from_bytes(value));
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest))
    }

    /// Whether the value is a path that does not depend on where git runs.
    pub fn is_absolute_path(&self) -> bool {
        self.path_from(Path::new("/"), Path::new("")).is_absolute()
    }

    pub fn is_include(&self) -> bool {
        self.name == "include.path" || self.name == "includeif.path"
    }

    pub fn is_true(&self) -> bool {
        is_true(&self.value)
    }

    pub fn text(&self) -> Vec<u8> {
        self.text_with(&self.value)
    }

    pub fn text_with(&self, value: impl AsRef<[u8]>) -> Vec<u8> {
        write(&self.name, self.subsection.as_deref(), value)
    }
}

pub(super) fn is_true(value: &[u8]) -> bool {
    !matches!(&*value.to_ascii_lowercase(), b"" | b"false" | b"no" | b"off" | b"0")
}

/// The settings of a file, and none if it cannot be read.
pub(super) fn read(path: &Path) -> Vec<Setting> {
    parse(&host::read_settings(path).unwrap_or_default()).settings
}

pub(in crate::planner) fn include(path: &Path) -> Vec<u8> {
    write("include.path", None, path.as_os_str().as_bytes())
}

/// One setting under its own header. `name` is ours; the rest is quoted, so that it stays text.
pub(super) fn write(name: &str, subsection: Option<&[u8]>, value: impl AsRef<[u8]>) -> Vec<u8> {
    let quoted = |text: &[u8]| {
        let escaped = text.iter().flat_map(|&byte| match byte {
            b'"' | b'\\' => vec![b'\\', byte],
            b'\n' => b"\\n".to_vec(),
            _ => vec![byte],
        });
        b" \"".iter().copied().chain(escaped).chain(*b"\"").collect::<Vec<_>>()
    };
    let (section, key) = name.split_once('.').expect("a setting has a section");
    let subsection = subsection.map(quoted).unwrap_or_default();
    [
        b"[",
        section.as_bytes(),
        &subsection,
        b"]\n\t",
        key.as_bytes(),
        b" =",
        &quoted(value.as_ref()),
        b"\n",
    ]
    .concat()
}

pub(super) struct Parsed {
    /// Those before the first error.
    pub settings: Vec<Setting>,
    pub is_valid: bool,
}

pub(super) fn parse(text: &[u8]) -> Parsed {
    // Git cuts a name or a value short at a NUL.
    let end = memchr::memchr(0, text).unwrap_or(text.len());
    let mut parser = Parser(text[..end].strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text[..end]));
    let mut settings = Vec::new();
    let is_valid = parser.file(&mut settings).is_some() && end == text.len();
    Parsed { settings, is_valid }
}

fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

/// The text that is left. A method returns `None` at a syntax error.
struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    /// CRLF and the end of the text both read as a line feed.
    fn next(&mut self) -> u8 {
        let (byte, rest) = match self.0 {
            [] => (b'\n', self.0),
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        self.0 = rest;
        byte
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn file(&mut self, settings: &mut Vec<Setting>) -> Option<()> {
        let mut header = Vec::new();
        while !self.0.is_empty() {
            match self.next() {
                b' ' | b'\t' | b'\r' | b'\n' => {}
                b'#' | b';' => self.skip_line(),
                b'[' => header = self.header().filter(|header| header.len() <= MAX_HEADER_BYTES)?,
                _ if settings.len() == MAX_SETTINGS => return None,
                first => settings.push(self.setting(&header, first)?),
            }
        }
        Some(())
    }

    /// Returns `section` or `section.subsection`.
    fn header(&mut self) -> Option<Vec<u8>> {
        let mut header = Vec::new();
        let mut byte = self.next();
        while is_key_byte(byte) || byte == b'.' {
            header.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        match byte {
            b']' => return Some(header),
            b' ' | b'\t' | b'\r' => header.push(b'.'),
            _ => return None,
        }
        while matches!(byte, b' ' | b'\t' | b'\r') {
            byte = self.next();
        }
        if byte != b'"' {
            return None;
        }
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some(header),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            header.push(byte);
        }
    }

    fn setting(&mut self, header: &[u8], mut byte: u8) -> Option<Setting> {
        let mut name = [header, b"."].concat();
        while is_key_byte(byte) {
            name.push(byte);
            byte = self.next();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        match byte {
            b'\n' => Setting::new(&name, "true"),
            b'=' => Setting::new(&name, self.value()?),
            _ => None,
        }
    }

    /// Reads to the end of the line, undoing quotes, escapes and comments.
    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut without_trailing_blanks, mut quoted) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                blank @ (b' ' | b'\t' | b'\r') if !quoted => {
                    value.extend((!value.is_empty()).then_some(blank));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            without_trailing_blanks = value.len();
        }
        value.truncate(without_trailing_blanks);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &[u8]) -> Vec<(String, String)> {
        let pair = |setting: Setting| (setting.name, String::from_utf8(setting.value).unwrap());
        parse(text).settings.into_iter().map(pair).collect()
    }

    #[test]
    fn reads_quotes_comments_continuations_and_windows_files() {
        let text = b"\xef\xbb\xbf[User] Name = A \"B ; C\" # note\r\n; email = no\r\n[core]\r\n bare\r\n x = a\\\r\n b\r\n";
        let expected = [("user.name", "A B ; C"), ("core.bare", "true"), ("core.x", "a b")];
        assert_eq!(values(text), expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn written_text_cannot_become_another_setting() {
        let hostile = b"x\"\n[core]\n\tfsmonitor = evil \\";
        let read = parse(&write("includeif.path", Some(b"gitdir:/a]\"b/"), hostile)).settings;
        let subsection = Some(b"gitdir:/a]\"b/".to_vec());
        assert_eq!(
            read,
            [Setting { name: "includeif.path".into(), subsection, value: hostile.into() }]
        );
    }

    #[test]
    fn a_header_means_what_it_does_to_git() {
        let setting = &parse(b"[Filter.LFS]clean=x").settings[0];
        assert_eq!(*setting, Setting::new(b"filter.lfs.clean", "x").unwrap());
        for text in [&b"[core \"fsmonitor\0\"]\nx=y"[..], b"[user]\nname=\\\rx", b"[a\nb]", b"x=y"]
        {
            assert!(!parse(text).is_valid, "{}", text.escape_ascii());
        }
    }
}
