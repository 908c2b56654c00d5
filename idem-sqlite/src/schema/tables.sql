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
    -- The record's outline, which also says what the columns above must hold.
    body       TEXT NOT NULL
) STRICT;

-- Large arguments and results. They are written once, while their record changes often.
CREATE TABLE payloads (
    -- Twice the record's id, plus 1 for a result. No index is needed.
    id       INTEGER PRIMARY KEY,
    -- Of the record's key, the id and the body.
    checksum INTEGER NOT NULL,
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
