//! `idem completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::exit::Result;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self, out: &mut Output) -> Result {
        // The generator panics if a write fails, so it is not given the pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "idem", &mut script);
        out.verbatim(&script)
    }
}
