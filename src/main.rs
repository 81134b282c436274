#![no_main]

safe_cli_runner::entry_point!(safe_cli_runner::cli::main);
