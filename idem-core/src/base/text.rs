//! Stored text is a model's output. None of it may steer a terminal or a prompt, or hide a line.

use std::fmt::Write;
use std::time::Duration;

use super::clip;

fn is_unsafe(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{206f}');
    let breaks = matches!(c, '\u{2028}' | '\u{2029}');
    let hides = matches!(c, '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
        || matches!(c, '\u{e0000}'..='\u{e007f}');
    c.is_control() || reorders || breaks || hides
}

/// The rest of Unicode's default-ignorable characters, and its annotation marks. A person needs the
/// joiners and selectors among them to read emoji and Persian, but a model can be sent words in them.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}')
        || matches!(c, '\u{180b}'..='\u{180f}' | '\u{200c}' | '\u{200d}' | '\u{2065}' | '\u{3164}')
        || matches!(c, '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}')
        || matches!(c, '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}')
        || matches!(c, '\u{e0080}'..='\u{e0fff}')
}

fn escape_where(text: &str, must_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if must_escape(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// For a person: writes each unsafe character as JSON would, `\u001b`.
pub fn escape(text: &str) -> String {
    escape_where(text, is_unsafe)
}

/// As [`escape`], for text that has room for its lines and tabs.
pub fn escape_lines(text: &str) -> Vec<String> {
    text.lines().map(|line| escape(&line.replace('\t', "    "))).collect()
}

/// The same JSON value, on one line. In JSON a raw line break or tab can only be layout, and any
/// other unsafe character can only be inside a string.
pub fn escape_json(json: &str) -> String {
    escape(&json.replace(['\n', '\r', '\t'], ""))
}

/// For a model or a message: cuts `text` to `max_bytes`, and also escapes whatever is invisible or
/// could open a tag in a prompt.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let start = &text[..text.ceil_char_boundary(max_bytes.saturating_add(1))];
    let steers = |c| is_unsafe(c) || is_invisible(c) || matches!(c, '<' | '`');
    clip(&escape_where(start, steers), max_bytes)
}

/// `text` as a bounded string literal that nothing inside it can close.
pub fn quote(text: &str, max_bytes: usize) -> String {
    let escaped = clip(text, max_bytes).replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", excerpt(&escaped, max_bytes))
}

/// The two largest units: `3h 20m`.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs();
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
    let words: Vec<_> = largest
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if words.is_empty() { "0s".to_owned() } else { words.join(" ") }
}
