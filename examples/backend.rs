//! Runs commands in the sandbox: to their end, in one that was prepared, and as a stream.

use std::time::Duration;

use safe_cli_runner::backend::{Command, Error, Stdio};
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let output = Command::new("ls").read(".").timeout(Duration::from_secs(10)).output()?;
    println!("{}: {}", output.report.outcome, String::from_utf8_lossy(&output.stdout));

    let prepared = Command::new("true").read(".").prepare()?;
    let output = prepared.output(["ls", "-l"])?;
    println!("prepared: {}", output.report.details["prepared"]);

    let mut child = Command::new("seq").arg("3").stdout(Stdio::Piped).spawn_async()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    while let Some(line) = lines.next_line().await? {
        println!("line {line}");
    }
    println!("{}", child.wait().await?.details["enforced"]);
    Ok(())
}
