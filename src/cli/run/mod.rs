//! `safe-cli run`.

mod agent;
mod args;
mod batch;
mod printer;
mod progress;
mod text;

pub use args::{HELP, Run};

use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use self::printer::Printer;
use crate::headless::{self, About, Event, Format, Profile};
use crate::host;
use crate::runner::{self, CliResult, Code, Error, Runner};
use launcher::{hooks, sys};

pub const FAILED: u8 = 1;

pub fn run(args: Run) -> u8 {
    super::workspace::suggest::remember(&args.source);
    let (format, profile) = (args.output_format, args.output_profile.unwrap_or_default());
    if args.output_profile.is_some() && format != Format::StreamJson {
        return misused(format, profile, "--output-profile needs --output-format stream-json");
    }
    if let Some(path) = &args.batch {
        return batch::run(&args, path);
    }
    report(format, profile, args.about(), async |printer, stop| answer(args, printer, stop).await)
}

/// A usage error, in the format that was asked for.
pub fn misused(format: Format, profile: Profile, problem: &str) -> u8 {
    report(format, profile, About::default(), async |_, _| Err(Code::Usage.because(problem)))
}

fn report(
    format: Format,
    profile: Profile,
    about: About,
    work: impl AsyncFnOnce(&Printer, &mut Stop) -> Result<CliResult, Error>,
) -> u8 {
    let (printer, closed) = Printer::start(format, profile, about);
    let runtime = runtime();
    let status = runtime.block_on(async {
        let mut stop = Stop::new(closed);
        printer.send(Event::Start);
        let outcome = work(&printer, &mut stop).await;
        let status = headless::exit_code(&outcome);
        stop.patiently(printer.end(outcome)).await.unwrap_or(status)
    });
    // Standard input may never end.
    runtime.shutdown_background();
    status
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("starting a runtime")
}

async fn answer(args: Run, printer: &Printer, stop: &mut Stop) -> Result<CliResult, Error> {
    let unlogged = Arc::default();
    let (runner, adapter) = (Runner::new(args.config(&unlogged)?)?, args.about().adapter);
    let call = tokio::select! {
        call = tokio::task::spawn_blocking(|| args.call()) => call.expect("a panic ends the process"),
        () = stop.next() => Err(Error::cancelled()),
    };
    let mut stream =
        runner.stream(call.inspect_err(|error| runner.audit_refusal(&adapter, error))?);
    let outcome = loop {
        tokio::select! {
            item = stream.next() => match item.expect("a stream has a last item") {
                Ok(runner::Event::Delta(delta)) => printer.send(Event::Delta(delta.text)),
                Ok(runner::Event::Step(step)) => printer.send(Event::Step(step)),
                Ok(runner::Event::Result(result)) => break Ok(*result),
                Err(error) => break Err(error),
            },
            () = stop.next() => stream.cancel(),
        }
        hooks::crash_if_asked();
    };
    unlogged.get().cloned().map_or(outcome, Err)
}

/// The ways of being told to stop.
struct Stop {
    signals: Vec<Signal>,
    /// Standard output has no reader, or has failed.
    closed: oneshot::Receiver<()>,
    asked: bool,
}

impl Stop {
    fn new(closed: oneshot::Receiver<()>) -> Self {
        // As under `nohup`.
        let hangup = (!sys::is_ignored(libc::SIGHUP)).then_some(SignalKind::hangup());
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let signals = kinds
            .map(|kind| signal(kind).unwrap_or_else(|error| panic!("{}", host::describe(&error))));
        Self { signals: signals.collect(), closed, asked: false }
    }

    /// Waits for the output, and gives the exit status if it failed. Once told to stop, we wait only
    /// briefly for a reader that has stalled.
    async fn patiently(&mut self, written: oneshot::Receiver<Option<u8>>) -> Option<u8> {
        let give_up = async {
            if !self.asked {
                self.next().await;
            }
            tokio::time::sleep(printer::PATIENCE).await;
        };
        tokio::select! {
            written = written => written.ok().flatten(),
            () = give_up => Some(headless::CANCELLED),
        }
    }

    async fn next(&mut self) {
        let signalled = std::future::poll_fn(|context| {
            match self.signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
                true => std::task::Poll::Ready(()),
                false => std::task::Poll::Pending,
            }
        });
        let is_open = !self.closed.is_terminated();
        tokio::select! {
            () = signalled => {}
            Ok(()) = &mut self.closed, if is_open => {}
        }
        self.asked = true;
    }
}
