//! A target for each parser of ours. None may panic, and each checks what its parser promises.
//! `scripts/fuzz` runs them under libFuzzer, and the test here on seeded mutations of the samples.

use crate::host::Caller;
use crate::planner::Request;
use crate::policy::network::Network;
use crate::policy::{Composer, Origin};
use crate::{binary, planner, policy, runner};
use egress::route::Route;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "policy", run: documents, samples: policy::fuzz::document_samples },
    Target { name: "hosts", run: policy::fuzz::host, samples: policy::fuzz::host_samples },
    Target { name: "broker", run: broker, samples: runner::fuzz::wire_samples },
    Target { name: "plan", run: launcher::fuzz::message, samples: message_samples },
    Target {
        name: "notify",
        run: launcher::fuzz::system_call,
        samples: launcher::fuzz::call_samples,
    },
    Target { name: "programs", run: files, samples: binary::fuzz::samples },
    Target { name: "output", run: runner::fuzz::output, samples: runner::fuzz::output_samples },
];

fn documents(bytes: &[u8]) {
    policy::fuzz::document(bytes);
    runner::fuzz::adapter(bytes);
}

fn broker(bytes: &[u8]) {
    thread_local! {
        static ROUTE: Route = Network::default().route("gemini", &Origin::Flag("")).expect("it is built in");
    }
    ROUTE.with(|route| egress::fuzz::request(route, bytes));
    runner::fuzz::wire(bytes);
}

fn message_samples() -> Vec<Vec<u8>> {
    let caller = Caller::current();
    let mut composer = Composer::new(&caller);
    composer.add("model-call".as_ref(), &Origin::Flag("")).expect("it is built in");
    let request =
        Request { command: vec!["/bin/sh".into()], review: Some(1), ..Request::default() };
    let plan = planner::prepare(&caller, &composer.finish(), request)
        .expect("there is a shell")
        .plan
        .clone();
    launcher::fuzz::samples(plan)
}

/// What an earlier command can have left for the planner to read.
fn files(bytes: &[u8]) {
    binary::fuzz::program(bytes);
    planner::fuzz_git(bytes);
}

pub fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|text| text.as_bytes().into()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    #[test]
    fn every_parser_keeps_its_promises_on_damaged_samples() {
        for target in super::TARGETS {
            let samples = (target.samples)();
            let edits =
                prop::collection::vec((any::<Index>(), any::<Index>(), 0..4, any::<u8>()), 0..5);
            let config = Config {
                cases: 1500,
                rng_seed: RngSeed::Fixed(9),
                failure_persistence: None,
                ..Config::default()
            };
            let outcome = TestRunner::new(config).run(
                &(select(samples.clone()), select(samples), edits),
                |(mut bytes, other, edits)| {
                    for (at, from, kind, byte) in edits {
                        let (at, piece) =
                            (at.index(bytes.len() + 1), &other[from.index(other.len())..]);
                        let (one, end) = (
                            [byte],
                            bytes.len().min(at + [1, 0, usize::from(byte), 0][kind as usize]),
                        );
                        let new = [&one[..], &one, &[], &piece[..piece.len().min(byte.into())]]
                            [kind as usize];
                        bytes.splice(at..end, new.iter().copied());
                    }
                    (target.run)(&bytes);
                    Ok(())
                },
            );
            assert!(outcome.is_ok(), "{}: {outcome:?}", target.name);
        }
    }
}
