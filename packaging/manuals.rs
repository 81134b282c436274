//! Writes the man pages and the shell completions under the given directory, as under `/usr/share`.

use std::path::PathBuf;
use std::{fs, io};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).expect("give a directory"));
    let directory = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let mut command = safe_cli_runner::cli::command().disable_help_subcommand(true);
    clap_mangen::generate_to(command.clone(), directory("man/man1")?)?;
    let shells = [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/vendor-completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ];
    for (shell, place) in shells {
        clap_complete::generate_to(shell, &mut command, "safe-cli", directory(place)?)?;
    }
    Ok(())
}
