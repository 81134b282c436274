#![no_main]

launcher::entry_point!(safe_cli_runner::cli::main);
