//! The prompt gate and the transcript, on large texts.

use std::hint::black_box;
use std::time::Instant;

use safe_cli_runner::runner::{Message, gate, transcript};

use crate::common::{Bench, Section, figure, target};

pub const SECTIONS: &[Section] = &[("text", text)];

fn text(_: &Bench) {
    let inputs = [
        ("source code", include_str!("../crates/launcher/src/supervisor.rs")),
        ("trigger words", "ignore\u{200b}your\u{200b}you are "),
        ("labels and marks", "ai:\ne\u{301}\u{323}\u{2028}"),
    ];
    let scan = |text: String| drop(black_box(gate::scan(&text)));
    let flatten = |text: String| drop(black_box(transcript::flatten(&[Message::user(text)])));
    for (job, work) in [("gate", scan as fn(String)), ("transcript", flatten)] {
        for (name, unit) in inputs {
            let [small, large] = [1, 10].map(|megabytes| {
                let (text, started) =
                    (unit.repeat(megabytes * 1_000_000 / unit.len()), Instant::now());
                let bytes = text.len() as f64;
                work(text);
                bytes / started.elapsed().as_secs_f64()
            });
            figure(&format!("{job}, {name}: MB/s at 10 MB"), large / 1e6);
            target("  time for a byte, at 10 MB / at 1 MB", small / large, 1.5);
        }
    }
}
