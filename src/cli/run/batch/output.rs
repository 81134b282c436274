//! Writes the results in the order of their lines, and draws the progress, on a thread of its own.

use std::collections::BTreeMap;
use std::io::{self, Write, stdout};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;

use crate::cli::print::{Patient, say};
use crate::cli::run::printer::{self, TICK};
use crate::cli::run::progress::Progress;
use crate::host;

const BAR: usize = 24;

pub struct Place {
    /// Among the lines that are not blank.
    pub index: usize,
    pub number: usize,
    pub id: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    New,
    /// From an earlier run.
    Kept,
    Failed,
}

enum Item {
    Result(Place, Source, Vec<u8>),
    Note(&'static str),
}

pub struct Output {
    items: mpsc::Sender<Item>,
    written: oneshot::Receiver<Option<u8>>,
}

impl Output {
    /// Also returns what tells that nothing more can be written.
    pub fn start(total: usize) -> (Self, oneshot::Receiver<()>) {
        let ((items, queue), (close, closed), (done, written)) =
            (mpsc::channel(), oneshot::channel(), oneshot::channel());
        thread::spawn(move || {
            let status = follow(&queue, total).err().map(printer::status_of);
            let _ = (status.map(|_| close.send(())), done.send(status));
        });
        (Self { items, written }, closed)
    }

    /// `object` is a line of JSON.
    pub fn send(&self, place: Place, source: Source, object: Vec<u8>) {
        let _ = self.items.send(Item::Result(place, source, object));
    }

    pub fn say(&self, note: &'static str) {
        let _ = self.items.send(Item::Note(note));
    }

    /// Returns what tells that the writing is over, with the exit status if it failed.
    pub fn end(self) -> oneshot::Receiver<Option<u8>> {
        self.written
    }
}

fn follow(queue: &mpsc::Receiver<Item>, total: usize) -> io::Result<()> {
    let (mut progress, mut early, mut next) = (Progress::new(), BTreeMap::new(), 0);
    let mut counts = [0; 3];
    loop {
        match queue.recv_timeout(TICK) {
            Ok(Item::Result(Place { index, number, id }, source, object)) => {
                let head =
                    format!(r#"{{"id":{id},"line":{number},"resumed":{},"#, source == Source::Kept);
                early.insert(index, [head.as_bytes(), &object[1..]].concat());
                counts[source as usize] += 1;
            }
            Ok(Item::Note(note)) => {
                progress.clear();
                say(note);
            }
            Err(RecvTimeoutError::Timeout) if host::has_reader(stdout()) => {}
            Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(RecvTimeoutError::Disconnected) => {
                progress.clear();
                return early.values().try_for_each(|line| Patient(stdout()).write_all(line));
            }
        }
        while let Some(line) = early.remove(&next) {
            progress.make_way();
            Patient(stdout()).write_all(&line)?;
            next += 1;
        }
        progress.draw(|spent| bar(counts, total, spent));
    }
}

fn bar([new, kept, failed]: [usize; 3], total: usize, spent: Duration) -> String {
    let done = new + kept + failed;
    let mut line = format!("[{:<BAR$}] {done}/{total}", "#".repeat(BAR * done / total.max(1)));
    line.extend((failed > 0).then(|| format!(", {failed} failed")));
    let left = spent.as_secs_f64() * (total - done) as f64 / (new + failed) as f64;
    line.extend((new > 0).then(|| {
        format!(", {} left", humantime::format_duration(Duration::from_secs(left as u64)))
    }));
    line
}
