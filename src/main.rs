fn main() -> std::process::ExitCode {
    safe_cli_runner::cli::main().into()
}
