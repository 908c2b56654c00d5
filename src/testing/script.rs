//! The faults that a run is to meet, and the story of what it has met.

use std::collections::HashMap;

use super::fault::{Fault, Kind, Point};

#[derive(Default)]
pub(super) struct Script {
    /// By label, from an exploration.
    planned: Vec<String>,
    /// For the next point of each name, from the test itself.
    armed: Vec<(String, Fault)>,
    counts: HashMap<String, usize>,
    story: Vec<Line>,
}

enum Line {
    Passed(Point),
    Struck { point: Point, fault: Fault, is_planned: bool },
    Remark(String),
}

impl Script {
    pub(super) fn planning(planned: Vec<String>) -> Self {
        Self { planned, ..Self::default() }
    }

    pub(super) fn arm(&mut self, name: &str, fault: Fault) {
        self.armed.push((name.to_owned(), fault));
    }

    pub(super) fn remark(&mut self, remark: String) {
        self.story.push(Line::Remark(remark));
    }

    /// The fault that strikes here, if any. Outside an attempt are a scenario's setup and its
    /// checks, which are not explored and have no process to lose.
    pub(super) fn reach(&mut self, kind: Kind, name: &str, is_in_attempt: bool) -> Option<Fault> {
        let fits =
            |fault: &Fault| kind.faults().contains(fault) && (is_in_attempt || !fault.is_fatal());
        let armed = self.armed.iter().position(|(at, fault)| at == name && fits(fault));
        let armed = armed.map(|index| self.armed.remove(index).1);
        if !is_in_attempt {
            return armed;
        }
        let count = self.counts.entry(name.to_owned()).or_default();
        *count += 1;
        let point = Point { kind, name: name.to_owned(), number: *count };
        let fault = armed.or_else(|| self.take_planned(&point));
        self.story.push(match fault {
            Some(fault) => Line::Struck { point, fault, is_planned: armed.is_none() },
            None => Line::Passed(point),
        });
        fault
    }

    fn take_planned(&mut self, point: &Point) -> Option<Fault> {
        point.kind.faults().iter().copied().find(|&fault| {
            let index = self.planned.iter().position(|label| *label == point.label(fault));
            index.map(|index| self.planned.remove(index)).is_some()
        })
    }

    /// The faults that were asked for and never struck.
    pub(super) fn unmet(&self) -> Vec<String> {
        let armed = self.armed.iter().map(|(name, fault)| format!("{fault:?} at {name}"));
        self.planned.iter().cloned().chain(armed).collect()
    }

    pub(super) fn has_request(&self) -> bool {
        self.story.iter().any(|line| match line {
            Line::Passed(point) | Line::Struck { point, .. } => point.kind == Kind::Request,
            Line::Remark(_) => false,
        })
    }

    /// The label of each fault that could follow the planned ones.
    pub(super) fn further_faults(&self) -> Vec<String> {
        let is_planned = |line: &Line| matches!(line, Line::Struck { is_planned: true, .. });
        let start = self.story.iter().rposition(is_planned).map_or(0, |last| last + 1);
        let mut labels = Vec::new();
        for line in &self.story[start..] {
            if let Line::Passed(point) = line {
                labels.extend(point.kind.faults().iter().map(|&fault| point.label(fault)));
            }
        }
        labels
    }

    /// The planned faults that struck, in words.
    pub(super) fn causes(&self) -> Vec<String> {
        let cause = |line: &Line| match line {
            Line::Struck { point, fault, is_planned: true } => Some(point.describe(*fault)),
            _ => None,
        };
        self.story.iter().filter_map(cause).collect()
    }

    /// The story, with a line for each event and one for each stretch of polling.
    pub(super) fn tell(&self) -> String {
        let is_polling = |a: &Line, b: &Line| matches!((a, b), (Line::Passed(a), Line::Passed(b)) if a.name == b.name);
        let lines = self.story.chunk_by(is_polling).map(|lines| match lines {
            [Line::Passed(first), .., Line::Passed(last)] => {
                format!("    {first} to #{}", last.number)
            }
            [Line::Passed(point)] => format!("    {point}"),
            [Line::Struck { point, fault, .. }] => format!("  ! {}", point.describe(*fault)),
            [Line::Remark(remark)] => format!("  {remark}"),
            _ => String::new(),
        });
        Vec::from_iter(lines).join("\n")
    }
}
