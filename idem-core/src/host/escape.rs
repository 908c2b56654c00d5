//! Stored text is a model's output. None of it may steer a terminal, or hide or reorder a line.

use std::fmt::Write;

fn is_unsafe(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{206f}');
    let breaks = matches!(c, '\u{2028}' | '\u{2029}');
    let hides = matches!(c, '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
        || matches!(c, '\u{e0000}'..='\u{e007f}');
    c.is_control() || reorders || breaks || hides
}

/// Writes each unsafe character as JSON would: `\u001b`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The same JSON value, on one line. In JSON a raw line break or tab can only be layout, and any
/// other unsafe character can only be inside a string.
pub fn escape_json(json: &str) -> String {
    escape(&json.replace(['\n', '\r', '\t'], ""))
}
