//! The `idem` command.

fn main() -> std::process::ExitCode {
    idem_cli::run(std::env::args_os().skip(1).collect()).into()
}
