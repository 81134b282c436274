//! Runs two commands in the sandbox: one to its end, and one as a stream.

use std::time::Duration;

use safe_cli_runner::backend::{Command, Error, Stdio};
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let output = Command::new("ls").read(".").timeout(Duration::from_secs(10)).output()?;
    println!("{}: {}", output.report.outcome, String::from_utf8_lossy(&output.stdout));

    let mut child = Command::new("seq").arg("3").stdout(Stdio::Piped).spawn_async()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    while let Some(line) = lines.next_line().await? {
        println!("line {line}");
    }
    println!("{}", child.wait().await?.details["enforced"]);
    Ok(())
}
