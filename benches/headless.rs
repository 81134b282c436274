//! Each encoder, with a write for every line as in a real run.

use std::fs::{self, File};
use std::time::Instant;

use crate::common::{Bench, Section, figure, medians, run, target, times};
use safe_cli_runner::headless::{About, Encoder, Event, Format, Lines, Profile};

const DELTAS: usize = 1_000_000;

pub const SECTIONS: &[Section] = &[("encoders", encoders), ("capture", capture)];

fn encoders(_: &Bench) {
    for profile in [Profile::Native, Profile::Anthropic, Profile::Openai] {
        let mut encoder = Encoder::new(Format::StreamJson, profile, About::default()).unwrap();
        let (mut lines, mut out) = (Lines::default(), File::create("/dev/null").unwrap());
        encoder.encode(Event::Start, &mut lines);
        let mut feed = |count| {
            for word in [" the", " größe", "\n\"x\"", " of"].into_iter().cycle().take(count) {
                encoder.encode(Event::Delta(word.into()), &mut lines);
                lines.flush(&mut out).unwrap();
            }
        };
        feed(1000);
        let (before, started) = (resident_kib(), Instant::now());
        feed(DELTAS);
        let seconds = started.elapsed().as_secs_f64();
        figure(&format!("{profile:?}: thousand deltas a second"), DELTAS as f64 / seconds / 1e3);
        target("  seconds for 200,000", seconds * 200_000.0 / DELTAS as f64, 1.0);
        target("  KiB of growth over a million", resident_kib() - before, 64.0);
    }
}

fn capture(bench: &Bench) {
    let formats = |command: &str| {
        ["text", "stream-json"]
            .map(|format| bench.exec(&format!("--output-format {format} -- {command}")))
    };
    let [text, json] = medians(300, formats("/usr/bin/true"), run);
    times(&[("true, text", text), ("true, stream-json", json)]);
    let [_, json] = medians(3, formats("/usr/bin/head -c 512M /dev/zero"), run);
    figure("stream-json: MiB/s of the command's output", 512.0 / json);
}

fn resident_kib() -> f64 {
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4.0
}
