//! Asks Claude Code, then streams Codex. Pin both first, and set their vendors' keys.

use safe_cli_runner::runner::adapters::CODEX;
use safe_cli_runner::runner::{ApiKey, Call, Error, Event, Message, Runner, RunnerConfig};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let credential = Some(ApiKey::usual().into());
    let runner = Runner::new(RunnerConfig { credential, ..RunnerConfig::default() })?;
    let answer = runner.run("Name a prime.").await?;

    let chat = vec![Message::assistant(answer.content), Message::user("Why is it one?")];
    let mut stream = runner.stream(Call::new(chat).adapter(&CODEX));
    while let Some(event) = stream.next().await {
        match event? {
            Event::Delta(delta) => print!("{}", delta.text),
            Event::Result(result) => println!("\n{} tokens", result.output_tokens),
            Event::Step(_) => {}
        }
    }
    Ok(())
}
