//! Everything that the command prints passes through here, where stored text is made harmless.

mod table;
pub mod words;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use serde::Serialize;

use crate::exit::Result;
pub use idem_core::text::{escape, escape_json};
pub use idem_server::shapes as json;
pub use table::Cell;

/// Standard output.
pub struct Output {
    stdout: BufWriter<Stdout>,
    has_colour: bool,
    wants_json: bool,
}

impl Output {
    pub fn new(wants_json: bool) -> Self {
        let stdout = io::stdout();
        let has_colour = stdout.is_terminal()
            && anstream::AutoStream::choice(&stdout) != anstream::ColorChoice::Never;
        Self { stdout: BufWriter::new(stdout), has_colour, wants_json }
    }

    pub fn wants_json(&self) -> bool {
        self.wants_json
    }

    pub fn line(&mut self, text: impl Into<Cell>) -> Result {
        self.table(&[vec![text.into()]])
    }

    /// A blank line and a title.
    pub fn section(&mut self, title: &str) -> Result {
        self.line("")?;
        self.line(Cell::heading(title))
    }

    pub fn table(&mut self, rows: &[Vec<Cell>]) -> Result {
        Ok(table::write(&mut self.stdout, rows, self.has_colour)?)
    }

    /// One value on one line.
    pub fn json(&mut self, value: &impl Serialize) -> Result {
        let text = serde_json::to_string(value).map_err(io::Error::from)?;
        Ok(writeln!(self.stdout, "{}", escape_json(&text))?)
    }

    /// Bytes that hold nothing from the ledger.
    pub fn verbatim(&mut self, bytes: &[u8]) -> Result {
        Ok(self.stdout.write_all(bytes)?)
    }

    /// A remark on standard error, after what was printed so far.
    pub fn note(&mut self, remark: &str) -> Result {
        self.flush()?;
        tell(&escape(remark));
        Ok(())
    }

    pub fn flush(&mut self) -> Result {
        Ok(self.stdout.flush()?)
    }

    /// Whether the reader has gone, which a writer with nothing to write would never learn.
    #[cfg(unix)]
    pub fn is_closed(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut watched = [PollFd::new(self.stdout.get_ref(), PollFlags::OUT)];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }

    #[cfg(not(unix))]
    pub fn is_closed(&self) -> bool {
        false
    }
}

/// Writes lines to standard error. If that fails, there is nowhere left to say so.
pub fn tell(lines: &str) {
    for line in lines.lines() {
        let _ = writeln!(io::stderr(), "{}", escape(line));
    }
}
