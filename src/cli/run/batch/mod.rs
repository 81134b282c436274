//! `safe-cli run --batch`: a call for each line of a file, and a line for each result.

mod input;
mod journal;
mod output;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;

use self::input::Input;
use self::journal::{Journal, Key};
use self::output::{Output, Place, Source};
use super::{FAILED, Run, Stop};
use crate::cli::print::say;
use crate::headless::{About, CANCELLED, Encoder, Event, Format, Lines, Profile};
use crate::runner::{CliResult, Error, Runner, RunnerConfig};

pub fn run(args: &Run, path: &Path) -> u8 {
    let runtime = super::runtime();
    let ended =
        Input::read(args, path).and_then(|input| runtime.block_on(answer_all(args, &input)));
    runtime.shutdown_background();
    ended.unwrap_or_else(|error| {
        say(format_args!("{}: {error}", error.code.as_str()));
        FAILED
    })
}

async fn answer_all(args: &Run, input: &Input) -> Result<u8, Error> {
    let (unlogged, total) = (Arc::<OnceLock<Error>>::default(), input.lines().count());
    let at_once = usize::from(args.concurrency);
    let warm = at_once.min(total.saturating_sub(at_once));
    let config = RunnerConfig { max_concurrency: at_once, warm, ..args.config(&unlogged)? };
    let runner = Runner::new(config)?;
    let name = input.journal_name(&runner.fingerprint(&input.adapter).await?);
    let mut journal = Journal::open(&args.source, &name, args.restart)?;
    let (output, closed) = Output::start(total);
    let (mut stop, mut lines) = (Stop::new(closed), input.lines().enumerate());
    let mut running = JoinSet::<(Place, Key, Result<CliResult, Error>, Encoder)>::new();
    let (mut answered, mut trouble) = (0, None);

    loop {
        trouble = trouble.or_else(|| unlogged.get().cloned());
        let has_room = running.len() < at_once && !stop.asked && trouble.is_none();
        let next = if has_room { lines.next() } else { None };
        if let Some((index, (number, line))) = next {
            let (id, asked) = input.parse(number, line);
            let (place, encoder) = (Place { index, number, id }, encoder(args.about()));
            match asked.map(|(call, text)| (call, journal.key(&text))) {
                Err(error) => output.send(place, Source::Failed, encode(encoder, Err(error))),
                Ok((call, key)) => match journal.get(&key)? {
                    Some(kept) => {
                        answered += 1;
                        output.send(place, Source::Kept, kept);
                    }
                    None => {
                        let runner = runner.clone();
                        running.spawn(async move { (place, key, runner.run(call).await, encoder) });
                    }
                },
            }
            continue;
        }
        let was_asked = stop.asked;
        tokio::select! {
            ended = running.join_next() => {
                let Some(ended) = ended else { break };
                let (place, key, outcome, encoder) = ended.expect("a panic ends the process");
                let (is_answer, object) = (outcome.is_ok(), encode(encoder, outcome));
                if is_answer {
                    answered += 1;
                    trouble = trouble.or(journal.put(&key, &object).err());
                }
                output.send(place, if is_answer { Source::New } else { Source::Failed }, object);
            }
            () = stop.next() => match was_asked {
                true => break,
                false => output.say("stopping once the calls under way have ended; interrupt again to end them now"),
            },
        }
    }
    running.shutdown().await;

    let failure = stop.patiently(output.end()).await;
    let is_whole = answered == total && failure.is_none();
    if is_whole {
        journal.remove();
    } else if answered > 0 {
        say(format_args!(
            "{answered} of {total} lines have an answer, kept in {}; the same command asks only for the rest",
            journal.path.display()
        ));
    }
    let status = if is_whole {
        0
    } else if stop.asked {
        CANCELLED
    } else {
        FAILED
    };
    trouble.map_or(Ok(failure.unwrap_or(status)), Err)
}

fn encoder(about: About) -> Encoder {
    Encoder::new(Format::Json, Profile::Native, about).expect("JSON has an encoder")
}

/// As `--output-format json` prints it.
fn encode(mut encoder: Encoder, outcome: Result<CliResult, Error>) -> Vec<u8> {
    let (mut lines, mut object) = (Lines::default(), Vec::new());
    encoder.encode(Event::End(outcome.into()), &mut lines);
    lines.flush(&mut object).expect("memory takes every write");
    object
}
