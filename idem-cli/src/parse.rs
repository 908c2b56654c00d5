//! Durations, dates, rates and keys, as people type them.

use std::time::Duration;

use idem::{State, Timestamp};
use idem_core::report::standing::STATES;
use jiff::civil::{Date, DateTime, Time};
use jiff::{Span, SpanRelativeTo, ZonedDateTime};
use serde_json::value::{RawValue, to_raw_value};

const MOMENTS: &str = "write a time such as `90m`, `3h ago`, `yesterday`, `2026-12-01`, \
                       `2026-12-01 14:30` or `2026-12-01T14:30:00Z`";

pub fn duration(text: &str) -> Result<Duration, String> {
    span(text)
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|duration| duration.try_into().ok())
        .ok_or_else(|| {
            "write a number and a unit from seconds to weeks, such as `90m`, `1.5h` or `2 days`"
                .to_owned()
        })
}

fn span(text: &str) -> Option<Span> {
    let text = text.trim();
    // `14:30:00` may be a time of day, and `1M` a month.
    if text.contains(':') || text.ends_with('M') || text.contains("M ") {
        return None;
    }
    text.to_lowercase().parse().ok()
}

/// A moment: a date in the local time zone unless it names another, or a time ago.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    Ok(moment_as_of(text.trim(), &ZonedDateTime::now())?.as_millisecond().into())
}

fn moment_as_of(text: &str, now: &ZonedDateTime) -> Result<jiff::Timestamp, String> {
    if text.eq_ignore_ascii_case("now") {
        return Ok(now.timestamp());
    }
    if let Ok(exact) = text.replace(" UTC", "Z").parse() {
        return Ok(exact);
    }
    if let Some(span) = span(text) {
        let then = now.checked_sub(span.abs()).map_err(|_| "that is too long ago")?;
        return Ok(then.timestamp());
    }
    let Some(local) = local_time(text, now.date()) else {
        return Err(if text.contains('/') {
            "the day and the month could be either way round; write year-month-day, as in `2026-02-01`"
        } else {
            MOMENTS
        }
        .to_owned());
    };
    let candidates = now.time_zone().to_ambiguous_timestamp(local);
    // A day has one start, even where the clocks change at midnight.
    if local.time() == Time::midnight() {
        candidates.compatible()
    } else {
        candidates.unambiguous()
    }
    .map_err(|_| "the clocks changed at that time; add its offset, such as `+01:00`".to_owned())
}

fn local_time(text: &str, today: Date) -> Option<DateTime> {
    let (day, time) = text.split_once(' ').unwrap_or((text, "00:00"));
    let date = match day.to_lowercase().as_str() {
        "today" => today,
        "yesterday" => today.yesterday().ok()?,
        // jiff would read past a zone in brackets and drop it.
        _ => return text.parse().ok().filter(|_| !text.contains('[')),
    };
    Some(date.to_datetime(Time::strptime("%H:%M", time.trim()).ok()?))
}

/// A share from 0 to 1.
pub fn rate(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let rate = match text.strip_suffix('%') {
        // Dividing would round, and 0.7% would then be exceeded by 7 in 1,000.
        Some(percent) => format!("{}e-2", percent.trim()).parse().ok(),
        // A bare 1 is as likely to mean 1%, and as 100% it could never be exceeded.
        None => text.parse().ok().filter(|rate| *rate < 1.0),
    };
    rate.filter(|rate| (0.0..=1.0).contains(rate))
        .ok_or_else(|| "write a percentage such as `5%`, or a fraction such as `0.05`".to_owned())
}

/// The start of a key, or a provider key.
pub fn key(text: &str) -> Result<String, String> {
    let key = text.trim().to_lowercase();
    let lengths = if key.contains('-') { 36..=36 } else { 1..=64 };
    if lengths.contains(&key.len()) && key.chars().all(|c| c == '-' || c.is_ascii_hexdigit()) {
        return Ok(key);
    }
    Err("pass the first hex digits of a key, or a whole provider key; \
         `idem list --text TEXT` finds a record by its arguments"
        .to_owned())
}

/// A whole provider key.
pub fn provider_key(text: &str) -> Result<String, String> {
    key(text).ok().filter(|key| key.contains('-')).ok_or_else(|| {
        "pass all 36 characters of the key that the provider was sent; \
         `idem resolve` takes a record's own key"
            .to_owned()
    })
}

/// A business key's value. Text that is not JSON is a string, so that `O7` needs no quotes.
pub fn business_key(text: &str) -> Result<Box<RawValue>, serde_json::Error> {
    serde_json::from_str(text).or_else(|_| to_raw_value(text))
}

pub fn state(text: &str) -> Result<State, String> {
    let name = text.trim().to_lowercase().replace('-', "_");
    let found = STATES.into_iter().find(|state| state.as_str() == name);
    found.ok_or_else(|| format!("the states are {}", STATES.map(State::as_str).join(", ")))
}
