//! Writes AWS's event-stream frames, with checksums that hold.

/// A frame from a line: a header, a space, and the payload. A header of letters is an event's name,
/// and any other is taken as the frame's raw headers.
pub fn frame(line: &[u8]) -> Vec<u8> {
    let mut words = line.splitn(2, |&byte| byte == b' ');
    let (name, payload) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let headers = if name.iter().all(u8::is_ascii_alphabetic) {
        [header(":message-type", b"event"), header(":event-type", name)].concat()
    } else {
        name.to_vec()
    };
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = with_checksum(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    with_checksum([&prelude, &headers, payload].concat())
}

fn header(name: &str, value: &[u8]) -> Vec<u8> {
    const STRING: u8 = 7;
    let length = (value.len() as u16).to_be_bytes();
    [&[name.len() as u8], name.as_bytes(), &[STRING], &length, value].concat()
}

fn with_checksum(bytes: Vec<u8>) -> Vec<u8> {
    [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat()
}
