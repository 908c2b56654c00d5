-- Version 1 has these columns too, and its rows are rewritten in place.
CREATE TABLE IF NOT EXISTS records (
    id         INTEGER PRIMARY KEY,
    -- A provider key starts as its record's key does, so this index finds those too.
    key        BLOB NOT NULL UNIQUE,
    place      BLOB,
    watch      BLOB,
    expires_at INTEGER,
    -- CRC-32 of the body. SQLite would not notice a changed digit in a result.
    checksum   INTEGER NOT NULL,
    -- The record's outline in shorthand (see `shorthand.rs`). It also says what the columns above must hold.
    body       TEXT NOT NULL
) STRICT;

-- Large arguments and results. They are written once, while their record changes often.
CREATE TABLE payloads (
    -- Twice the record's id, plus 1 for a result. No index is needed.
    id       INTEGER PRIMARY KEY,
    -- Of the record's key, the id and the body.
    checksum INTEGER NOT NULL,
    -- What it adds to the search index, which can then be built without reading it.
    terms    BLOB NOT NULL,
    body     TEXT NOT NULL
) STRICT;

CREATE TABLE history (
    id       INTEGER PRIMARY KEY,
    record   INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    visit    BLOB,
    -- Of every other column but the id.
    checksum INTEGER NOT NULL,
    -- NULL in the one row, of record 0, that keeps deleted ids from being used again.
    body     TEXT
) STRICT;

-- The search index. `search.rs` describes it.
CREATE TABLE terms (
    id       INTEGER PRIMARY KEY,
    postings BLOB NOT NULL
) STRICT;

-- The counts of the latest minute. They fit in one page, which is all that a commit adds for them.
CREATE TABLE fresh_counts (
    at        INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    tool      TEXT NOT NULL,
    event     TEXT NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (at, namespace, tool, event)
) STRICT, WITHOUT ROWID;

-- The earlier ones, summed by the minute, the hour and the day.
CREATE TABLE counts (
    -- In milliseconds.
    grain     INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    at        INTEGER NOT NULL,
    tool      TEXT NOT NULL,
    event     TEXT NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (grain, namespace, at, tool, event)
) STRICT, WITHOUT ROWID;
