//! With no argument, prints the error rates. With `storms`, checks the promises on every core.

mod rates;
mod storms;

use std::process::ExitCode;

use idem_simulation::seeds;

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        None => rates::print(seeds(0..5000)),
        Some("storms") => return storms::run(seeds(0..100_000)),
        Some(other) => {
            eprintln!("`{other}` is no command; give `storms`, or nothing for the error rates");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
