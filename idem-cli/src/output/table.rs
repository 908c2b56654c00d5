//! Columns that line up, by the width that a terminal gives each character.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use idem::{Record, State};
use idem_core::report::standing::marks;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::escape;

/// One long value does not push every other row's columns further apart than this.
const WIDEST_PADDING: usize = 60;

/// Text that is safe to print, and its look.
#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    style: Style,
    is_right_aligned: bool,
}

impl Cell {
    pub fn heading(text: &str) -> Self {
        Self { style: Style::new().bold(), ..text.into() }
    }

    pub fn headings(names: &[&str]) -> Vec<Self> {
        names.iter().copied().map(Self::heading).collect()
    }

    /// A record's state, and what that alone would hide: `done (undone)`.
    pub fn standing(record: &Record) -> Self {
        let state = Self::from(record.state());
        match marks(record) {
            Some(marks) => {
                Self { style: state.style, ..format!("{} ({marks})", record.state()).into() }
            }
            None => state,
        }
    }

    pub fn alarming(self) -> Self {
        Self { style: AnsiColor::Red.on_default().bold(), ..self }
    }

    pub fn right(self) -> Self {
        Self { is_right_aligned: true, ..self }
    }

    /// Cuts the text to `columns`, and marks the cut.
    pub fn clipped(mut self, columns: usize) -> Self {
        let mut used = 0;
        let cut = self.text.char_indices().find(|(_, c)| {
            used += c.width().unwrap_or(0);
            used >= columns
        });
        if let Some((at, _)) = cut.filter(|_| self.text.width() > columns) {
            self.text.replace_range(at.., "…");
        }
        self
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { text: escape(text), ..Self::default() }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::from(number.to_string()).right()
    }
}

impl From<State> for Cell {
    fn from(state: State) -> Self {
        let style = match state {
            State::Done => AnsiColor::Green.on_default(),
            State::Failed | State::Rejected => AnsiColor::Red.on_default(),
            State::Unknown => AnsiColor::Yellow.on_default().bold(),
            State::Partly => AnsiColor::Yellow.on_default(),
            State::Pending | State::AwaitingApproval => AnsiColor::Cyan.on_default(),
            _ => Style::new(),
        };
        Self { style, ..state.as_str().into() }
    }
}

/// A row of one cell spans the table.
pub fn write(to: &mut impl Write, rows: &[Vec<Cell>], has_colour: bool) -> io::Result<()> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows.iter().filter(|row| row.len() > 1) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.text.width().clamp(*width, WIDEST_PADDING);
        }
    }
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            let padding = " ".repeat(width.saturating_sub(cell.text.width()));
            let (before, after) =
                if cell.is_right_aligned { (&*padding, "") } else { ("", &*padding) };
            let style = if has_colour { cell.style } else { Style::new() };
            line += &format!("{before}{style}{}{style:#}{after}  ", cell.text);
        }
        writeln!(to, "{}", line.trim_end())?;
    }
    Ok(())
}
