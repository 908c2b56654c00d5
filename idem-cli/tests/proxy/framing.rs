//! The framer alone.

use idem_mcp::proxy::{Frame, Framer};

#[test]
fn frames_do_not_depend_on_how_the_bytes_were_cut() {
    let input = b"12345678\n\r\n\n{\"a\":{\"b\":[\"\\\"}\"]},\"id\":7}\nlast";
    for size in 1..=input.len() {
        let mut framer = Framer::new(8);
        let mut frames: Vec<_> = input.chunks(size).flat_map(|chunk| framer.push(chunk)).collect();
        frames.extend(framer.finish());
        let outline = Frame::Oversized(br#"{"a":{},"id":7}"#.into());
        assert_eq!(frames, [Frame::Line(b"12345678".into()), outline, Frame::Line(b"last".into())]);
    }
}
