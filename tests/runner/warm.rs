//! CLIs that wait for their call.

use std::time::Duration;

use safe_cli_runner::runner::{ApiKey, Call, Code, Runner, RunnerConfig};
use tokio::time::sleep;

use crate::library::until;
use crate::stand_in;
use crate::subject::{Bed, block_on, with};
use crate::support::vendor::Reply;

fn warm(bed: &Bed) -> RunnerConfig {
    RunnerConfig { warm: 1, ..bed.config() }
}

async fn ready(runner: &Runner, call: &Call) {
    // A file that has only just changed is taken for one that may have changed since.
    sleep(Duration::from_millis(30)).await;
    runner.warm_up(call.clone()).await.unwrap();
}

#[test]
fn the_pool_refills_within_its_bound_and_dies_with_its_runner() {
    with(stand_in, |bed| {
        block_on(async {
            let runner = Runner::new(RunnerConfig { warm: 2, ..bed.config() }).unwrap();
            let call = bed.call().model(bed.w.marker());
            sleep(Duration::from_millis(30)).await;
            for turn in 0..4 {
                assert_eq!(runner.run(call.clone()).await.unwrap().audit.warm, turn > 0);
                until(|| bed.w.survivors() == 2).await;
            }
            sleep(Duration::from_millis(300)).await;
            assert_eq!((bed.w.survivors(), bed.vendor.calls().len()), (2, 4));
            drop(runner);
            until(|| bed.w.survivors() == 0).await;
        })
    });
}

#[test]
fn the_deadline_counts_from_the_call_and_an_idle_cli_expires() {
    with(stand_in, |bed| {
        block_on(async {
            let (call, second) = (bed.call().model(bed.w.marker()), Duration::from_secs(1));
            let runner = Runner::new(RunnerConfig { timeout: second * 2, ..warm(bed) }).unwrap();
            ready(&runner, &call).await;
            sleep(second * 5 / 2).await;
            assert!(runner.run(call.clone()).await.unwrap().audit.warm);
            bed.vendor.reply(Reply::Hang);
            assert_eq!(runner.run(call.clone()).await.unwrap_err().code, Code::Timeout);
            assert_eq!(bed.vendor.calls().len(), 1);

            bed.vendor.reply(Reply::hello());
            let runner = {
                drop(runner);
                Runner::new(RunnerConfig { warm_idle: second * 2, ..warm(bed) }).unwrap()
            };
            ready(&runner, &call).await;
            until(|| bed.w.survivors() == 0).await;
            assert!(!runner.run(call).await.unwrap().audit.warm);
        })
    });
}

#[test]
fn no_call_gets_a_cli_that_was_started_for_other_files_or_settings() {
    with(stand_in, |bed| {
        block_on(async {
            let (w, call) = (bed.w, bed.call());
            let (policies, ca_certs) =
                (vec![w.write("../extra.json", r#"{"version": 1}"#)], vec![w.path("../ca.pem")]);
            let config = RunnerConfig { policies, ca_certs, ..warm(bed) };
            let runner = Runner::new(config.clone()).unwrap();
            for file in ["unrelated", "extra.json", "config.json", "ca.pem", "bin/claude"] {
                ready(&runner, &call).await;
                w.host(&format!("echo >> ../{file}")).ok();
                bed.vendor.reply(Reply::hello());
                assert_eq!(
                    runner.run(call.clone()).await.unwrap().audit.warm,
                    file == "unrelated",
                    "{file}"
                );
                bed.request();
            }

            let credential = Some(ApiKey::new("sk-another-made-up-key").into());
            let rekeyed = runner.with_config(RunnerConfig { credential, ..config }).unwrap();
            let others = [
                (&runner, call.clone().model("other"), "\"other\""),
                (&runner, call.clone().system_prompt("Be brief."), "Be brief."),
                (&rekeyed, call.clone(), "sk-another"),
            ];
            for (user, other, sent) in others {
                ready(&runner, &call).await;
                bed.vendor.reply(Reply::hello());
                assert!(!user.run(other).await.unwrap().audit.warm);
                assert!(format!("{:?}", bed.request()).contains(sent));
            }

            w.cli("pin --config ../config.json ../bin/claude").output().unwrap();
            ready(&runner, &call).await;
            w.host("echo >> ../bin/claude").ok();
            assert_eq!(runner.run(call.clone()).await.unwrap_err().code, Code::BinaryChanged);
            assert_eq!(runner.warm_up(call).await.unwrap_err().code, Code::BinaryChanged);
        })
    });
}
