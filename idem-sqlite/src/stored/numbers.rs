//! A list of numbers in a blob, with a checksum at its end.

use rusqlite::types::ValueRef;

pub(crate) fn pack(numbers: &[u32]) -> Vec<u8> {
    let mut bytes = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// `None` if it is damaged.
pub(crate) fn unpack(blob: ValueRef<'_>) -> Option<Vec<u32>> {
    let (bytes, sum) = blob.as_blob().ok()?.split_last_chunk()?;
    let numbers = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    (crc32fast::hash(bytes).to_le_bytes() == *sum).then(|| numbers.collect())
}
