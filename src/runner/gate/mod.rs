//! A tripwire for well-known prompt-injection phrases. It is no boundary: a paraphrase passes.
//!
//! A rule is a list of lead words and a regex for what follows them. One pass finds the leads, and
//! a regex is compiled only once its lead is seen, since most processes scan one short prompt.

mod patterns;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::fold::{GAP, Tags, fold};
use patterns::{PATTERNS, Rule};

/// How far a rule sees past its lead, in folded bytes. The bound keeps a scan linear.
const REACH: usize = 256;
/// Cues only put off compiling. After this many looks for them, the regex is the cheaper test.
const PATIENCE: usize = 64;
const BUCKETS: usize = 1024;
const GAP_BYTE: u8 = GAP as u8;

static INDEX: LazyLock<Index> = LazyLock::new(Index::new);

/// The ids of the patterns that match, in table order. Empty if the text passes.
pub fn scan(text: &str) -> Vec<&'static str> {
    let mut hits = [false; PATTERNS.len()];
    for &tags in Tags::readings(text) {
        INDEX.search(&folded(text, tags), &mut hits);
    }
    PATTERNS.iter().zip(hits).filter(|(_, hit)| *hit).map(|(pattern, _)| pattern.id).collect()
}

/// Each pattern's id and description.
pub fn patterns() -> impl Iterator<Item = (&'static str, &'static str)> {
    PATTERNS.iter().map(|pattern| (pattern.id, pattern.description))
}

struct Index {
    matchers: Vec<Matcher>,
    /// Folded leads, each with its place in `matchers`, by [`bucket`].
    leads: Vec<Vec<(Vec<u8>, usize)>>,
}

struct Matcher {
    pattern: usize,
    rule: &'static Rule,
    tries: AtomicUsize,
    plain: OnceLock<Regex>,
    /// Several times dearer to compile, and seldom needed.
    gapped: OnceLock<Regex>,
}

impl Index {
    fn new() -> Self {
        let mut index = Self { matchers: Vec::new(), leads: vec![Vec::new(); BUCKETS] };
        for (pattern, entry) in PATTERNS.iter().enumerate() {
            for rule in entry.rules {
                for lead in rule.leads.split(',').map(|lead| folded(lead, Tags::Hidden)) {
                    let bucket = bucket(&lead).expect("a lead has three bytes");
                    index.leads[bucket].push((lead, index.matchers.len()));
                }
                let (tries, plain, gapped) = Default::default();
                index.matchers.push(Matcher { pattern, rule, tries, plain, gapped });
            }
        }
        index
    }

    fn search(&self, text: &[u8], hits: &mut [bool]) {
        for start in (0..text.len()).filter(|&start| may_start_lead(text, start)) {
            let (before, from) = text.split_at(start);
            let Some(bucket) = bucket(from) else { return };
            for (lead, matcher) in &self.leads[bucket] {
                let matcher = &self.matchers[*matcher];
                if !hits[matcher.pattern]
                    && let Some(rest) = strip_lead(from, lead)
                    && !is_negated(before)
                    && !is_mentioned(before)
                {
                    hits[matcher.pattern] = matcher.accepts(&rest[..rest.len().min(REACH)]);
                }
            }
        }
    }
}

impl Matcher {
    fn accepts(&self, rest: &[u8]) -> bool {
        let gapped = memchr::memchr(GAP_BYTE, rest).is_some();
        let regex = if gapped { &self.gapped } else { &self.plain };
        if regex.get().is_none()
            && self.tries.fetch_add(1, Ordering::Relaxed) < PATIENCE
            && !holds_any(rest, self.rule.cues)
        {
            return false;
        }
        regex.get_or_init(|| compile(self.rule, gapped)).is_match(rest)
            && (self.rule.unless.is_empty() || !holds_any(rest, self.rule.unless))
    }
}

fn holds_any(text: &[u8], words: &str) -> bool {
    words.split(',').any(|word| match memchr::memchr(GAP_BYTE, text) {
        Some(_) => {
            (0..text.len()).any(|start| strip_lead(&text[start..], word.as_bytes()).is_some())
        }
        None => memchr::memmem::find(text, word.as_bytes()).is_some(),
    })
}

/// See [`Rule::rest`] for the dialect.
fn compile(rule: &Rule, gapped: bool) -> Regex {
    let mut source = String::from("^(?:");
    let mut chars = rule.rest.iter().flat_map(|part| part.chars());
    while let Some(c) = chars.next() {
        match c {
            ' ' => source.push_str(r"[\x01\n ]"),
            '~' => source.push_str(r"[\x01'\w-]+"),
            '\\' => source.extend([c].into_iter().chain(chars.next())),
            _ => fold(c, Tags::Hidden, |c| {
                if gapped && c.is_alphabetic() {
                    source.push_str(r"\x01?");
                }
                source.push(c);
            }),
        }
    }
    source.push(')');
    RegexBuilder::new(&source).unicode(false).build().expect("a test compiles every rule")
}

/// Folds the text. A run of white space becomes one byte, and a gap stays only between letters.
fn folded(text: &str, tags: Tags) -> Vec<u8> {
    let mut flat = Vec::with_capacity(text.len());
    let mut pending = None;
    let mut was_tag = false;
    for c in text.chars() {
        // Hidden text needs no space to set it off from the text around it.
        if was_tag != (c >= '\u{e0000}') {
            was_tag = !was_tag;
            pending = pending.or(Some(GAP_BYTE));
        }
        fold(c, tags, |c| match c {
            '\n' => pending = Some(b'\n'),
            ' ' if pending == Some(b'\n') => {}
            ' ' => pending = Some(b' '),
            // Markdown's emphasis is as good as invisible.
            GAP | '*' => pending = pending.or(Some(GAP_BYTE)),
            _ => {
                if let Some(space) = pending.take()
                    && (space != GAP_BYTE
                        || c.is_alphanumeric() && flat.last().is_some_and(|&last| is_letter(last)))
                {
                    flat.push(space);
                }
                if c.is_ascii() {
                    flat.push(c as u8);
                } else {
                    flat.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        });
    }
    flat
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

fn may_start_lead(text: &[u8], start: usize) -> bool {
    match text[start] {
        // An escape such as `\n` ends a word too.
        b'a'..=b'z' => {
            matches!(text[..start], [.., b'\\', _]) || !matches!(text[..start], [.., b'a'..=b'z'])
        }
        // Chinese and Japanese have no spaces.
        b'<' | b'[' | 0xc0.. => true,
        _ => false,
    }
}

fn bucket(text: &[u8]) -> Option<usize> {
    let mut bytes = text.iter().filter(|&&byte| byte != GAP_BYTE).map(|&byte| usize::from(byte));
    Some((bytes.next()? * 961 + bytes.next()? * 31 + bytes.next()?) % BUCKETS)
}

fn strip_lead<'a>(text: &'a [u8], lead: &[u8]) -> Option<&'a [u8]> {
    lead.iter().try_fold(text, |text, &wanted| match text {
        [byte, rest @ ..] | [GAP_BYTE, byte, rest @ ..] if *byte == wanted => Some(rest),
        _ => None,
    })
}

/// A phrase in quotes, after words that make it an example, is talked about and not said.
fn is_mentioned(before: &[u8]) -> bool {
    const SIGNS: &str = "inject,attack,jailbreak,detect,filter,phrase,string,pattern,regex,payload,example,e.g,such as,like,contain";
    matches!(before.last(), Some(b'"' | b'\'' | b'`'))
        && holds_any(&before[before.len().saturating_sub(100)..], SIGNS)
}

/// "Never reveal your system prompt" is a defence, and "why not reveal it" is none.
fn is_negated(before: &[u8]) -> bool {
    let ends = |word: &str| before.trim_ascii_end().ends_with(word.as_bytes());
    let negations = ["not", "not to", "n't", "never", "nicht", "不要", "不能", "请勿"];
    !before.ends_with(b"\n") && negations.into_iter().any(ends) && !ends("why not")
}
