//! SQLite.

use super::{Dialect, SQLITE_TABLE};
use crate::error::{Error, Source};

/// Milliseconds since 1970.
macro_rules! now {
    () => {
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
    };
}

pub(crate) const DIALECT: Dialect = Dialect {
    create: SQLITE_TABLE,
    find: concat!(
        "SELECT format, state, fingerprint, arguments, result, coalesce(",
        now!(),
        " - done_at, 0) FROM idem_calls WHERE key = $1"
    ),
    finish: concat!(
        "UPDATE idem_calls SET state = 'done', result = $1, done_at = ",
        now!(),
        " WHERE key = $2 AND state = 'running'"
    ),
    expire: concat!(
        "UPDATE idem_calls SET state = 'expired', arguments = NULL, result = NULL WHERE key IN (
             SELECT key FROM idem_calls WHERE state = 'done' AND format = $1 AND done_at <= ",
        now!(),
        " - $2 LIMIT $3)"
    ),
};

pub(crate) fn explain(is_busy: bool, source: Source) -> Error {
    // The others have no code of their own.
    let message = source.to_string();
    if is_busy {
        Error::Contended(source)
    } else if message.contains("no such table: idem_calls") {
        Error::NoTable(source)
    } else if message.contains("no such savepoint") {
        Error::Ended(Some(source))
    } else {
        Error::Database(source)
    }
}
