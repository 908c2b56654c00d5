//! The search index, which leads from a term to the records that may have it.
//!
//! An ordinary index would cost each commit a page for each term. This one is written a segment of
//! 1,024 records at a time, once most of them have settled, and amended if one changes after that.
//! Each segment has sixteen rows, among which the terms are spread, so a search reads a sixteenth of
//! the index. A record with [`ANY_TERM`] is in all sixteen, which saves every search a second read.
//! A segment whose row is missing or damaged is read record by record.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use idem_core::store::{ANY_TERM, Term};
use rusqlite::{Connection, OptionalExtension, params};

use crate::failure::Failure;
use crate::known::Known;
use crate::rows::execute;
use crate::schema::Version;
use crate::stored::record::{self, select};
use crate::stored::{numbers, payload};

const OFFSET_BITS: u32 = 10;
const SEGMENT: i64 = 1 << OFFSET_BITS;
const ROWS: u32 = 16;
/// The length of a bit set of a segment's records.
const WORDS: usize = SEGMENT as usize / 64;

/// The low bits of a term, and below them a record's offset in its segment.
type Posting = u32;

pub(crate) fn segment_of(id: i64) -> i64 {
    id >> OFFSET_BITS
}

pub(crate) fn ids_in(segment: i64) -> RangeInclusive<i64> {
    segment << OFFSET_BITS..=segment << OFFSET_BITS | (SEGMENT - 1)
}

/// Which of its segment's rows has a term.
fn row_of(term: Term) -> u32 {
    term >> (Term::BITS - ROWS.ilog2())
}

fn posting(term: Term, id: i64) -> Posting {
    term << OFFSET_BITS | (id & (SEGMENT - 1)) as u32
}

fn id_of(segment: i64, posting: Posting) -> i64 {
    segment << OFFSET_BITS | i64::from(posting) & (SEGMENT - 1)
}

fn row_id(segment: i64, row: u32) -> i64 {
    segment * i64::from(ROWS) + i64::from(row)
}

fn read_row(
    connection: &Connection,
    segment: i64,
    row: u32,
) -> Result<Option<Vec<Posting>>, Failure> {
    let mut select = connection.prepare_cached("SELECT postings FROM terms WHERE id = ?1")?;
    let found =
        select.query_row([row_id(segment, row)], |row| Ok(numbers::unpack(row.get_ref(0)?)));
    Ok(found.optional()?.flatten())
}

/// The ids in `segment` that may have all the terms of some group, or `None` if that is not indexed.
pub(crate) fn candidates(
    connection: &Connection,
    segment: i64,
    groups: &[Vec<Term>],
) -> Result<Option<BTreeSet<i64>>, Failure> {
    let (mut found, mut has_read_a_row) = (BTreeSet::new(), false);
    for group in groups {
        if has_read_a_row && group == &[ANY_TERM] {
            continue;
        }
        // Not a set, since a common term has every record of every segment.
        let mut matched = [u64::MAX; WORDS];
        // A value tends to end with its rarest word.
        for &term in group.iter().rev() {
            let Some(postings) = read_row(connection, segment, row_of(term))? else {
                return Ok(None);
            };
            let mut have_term = [0; WORDS];
            for it in postings {
                if it >> OFFSET_BITS == posting(term, 0) >> OFFSET_BITS {
                    let offset = it as usize % SEGMENT as usize;
                    have_term[offset / 64] |= 1 << (offset % 64);
                } else if it >> OFFSET_BITS == posting(ANY_TERM, 0) >> OFFSET_BITS {
                    found.insert(id_of(segment, it));
                }
            }
            has_read_a_row = true;
            matched = std::array::from_fn(|word| matched[word] & have_term[word]);
            if matched == [0; WORDS] {
                break;
            }
        }
        for (first, word) in ids_in(segment).step_by(64).zip(matched).filter(|it| it.1 != 0) {
            found.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| first + bit));
        }
    }
    Ok(Some(found))
}

/// The records whose terms a transaction has yet to index.
#[derive(Default)]
pub(crate) struct Backlog {
    by_segment: BTreeMap<i64, BTreeSet<i64>>,
    /// Whether each segment that was written to is indexed.
    is_indexed: BTreeMap<i64, bool>,
}

impl Backlog {
    /// Every segment that is due, for a file that has had no index.
    pub(crate) fn index_all(connection: &Connection) -> Result<(), Failure> {
        let next = "SELECT min(id) FROM records
                    WHERE id > ?1 AND (id | ?2 - 1) + ?2 / 2 < (SELECT max(id) FROM records)";
        let mut after = 0;
        while let Some(id) = connection.query_row(next, [after, SEGMENT], |row| row.get(0))? {
            let ids = ids_in(segment_of(id));
            after = *ids.end();
            index(connection, segment_of(id), ids.collect(), &mut Known::default())?;
        }
        Ok(())
    }

    /// A segment is due when the next one is half full.
    pub(crate) fn note_insert(&mut self, id: i64) {
        if id % SEGMENT == SEGMENT / 2 && id > SEGMENT {
            let due = segment_of(id) - 1;
            self.by_segment.entry(due).or_default().extend(ids_in(due));
        }
    }

    /// Takes note of a write to `id`, if its segment is indexed and `changes_terms` says so.
    pub(crate) fn note_write(
        &mut self,
        connection: &Connection,
        id: i64,
        changes_terms: impl FnOnce() -> bool,
    ) -> Result<(), Failure> {
        let segment = segment_of(id);
        let is_indexed = match self.is_indexed.entry(segment) {
            Entry::Occupied(asked) => *asked.get(),
            Entry::Vacant(unasked) => {
                let mut any_row =
                    connection.prepare_cached("SELECT 1 FROM terms WHERE id BETWEEN ?1 AND ?2")?;
                *unasked.insert(any_row.exists([row_id(segment, 0), row_id(segment, ROWS - 1)])?)
            }
        };
        if is_indexed && changes_terms() {
            self.by_segment.entry(segment).or_default().insert(id);
        }
        Ok(())
    }

    pub(crate) fn work_off(
        self,
        connection: &Connection,
        known: &mut Known,
    ) -> Result<(), Failure> {
        self.by_segment
            .into_iter()
            .try_for_each(|(segment, ids)| index(connection, segment, ids, known))
    }
}

/// Replaces the postings of `ids`, or those of the whole segment if it lacks a sound row.
fn index(
    connection: &Connection,
    segment: i64,
    mut ids: BTreeSet<i64>,
    known: &mut Known,
) -> Result<(), Failure> {
    let stored = (0..ROWS).map(|row| read_row(connection, segment, row));
    let stored = stored.collect::<Result<Vec<_>, _>>()?;
    if stored.contains(&None) {
        ids.extend(ids_in(segment));
    }
    let mut rows = Vec::from_iter(stored.iter().cloned().map(Option::unwrap_or_default));
    rows.iter_mut().for_each(|row| row.retain(|it| !ids.contains(&id_of(segment, *it))));
    for &id in &ids {
        for term in terms_of(connection, id, known)? {
            match term {
                ANY_TERM => rows.iter_mut().for_each(|row| row.push(posting(term, id))),
                _ => rows[row_of(term) as usize].push(posting(term, id)),
            }
        }
    }
    let is_empty = rows.iter().all(Vec::is_empty);
    for (number, (row, old)) in (0..).zip(rows.into_iter().zip(stored)) {
        let id = row_id(segment, number);
        if is_empty {
            execute(connection, "DELETE FROM terms WHERE id = ?1", [id])?;
        } else if old.as_ref() != Some(&row) {
            execute(
                connection,
                "REPLACE INTO terms VALUES (?1, ?2)",
                params![id, numbers::pack(&row)],
            )?;
        }
    }
    Ok(())
}

/// A row that cannot be read is a candidate in every search, which then reports it.
fn terms_of(connection: &Connection, id: i64, known: &mut Known) -> Result<Vec<Term>, Failure> {
    let mut select = connection.prepare_cached(select!("WHERE id = ?1"))?;
    let found =
        select.query_row([id], |row| Ok(record::recall(row, Version::Two, known))).optional();
    match found.map_err(Failure::from) {
        Ok(None) => Ok(Vec::new()),
        Ok(Some(Ok(record))) if record.is_abridged() => {
            Ok([record.terms(), payload::terms(connection, id)?].concat())
        }
        Ok(Some(Ok(record))) => Ok(record.terms()),
        Err(failure) if !failure.is_bad_page() => Err(failure),
        _ => Ok(vec![ANY_TERM]),
    }
}
