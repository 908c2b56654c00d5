CREATE TABLE records (
    id         INTEGER PRIMARY KEY,
    key        BLOB NOT NULL UNIQUE,
    place      BLOB,
    watch      BLOB,
    expires_at INTEGER,
    -- CRC-32 of the body. SQLite would not notice a changed digit in a result.
    checksum   INTEGER NOT NULL,
    body       TEXT NOT NULL
) STRICT;

CREATE INDEX records_by_place ON records (place) WHERE place IS NOT NULL;
CREATE INDEX records_by_watch ON records (watch) WHERE watch IS NOT NULL;
CREATE INDEX records_by_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE history (
    id     INTEGER PRIMARY KEY,
    record INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    visit  BLOB,
    -- NULL in the one row that keeps deleted ids from being used again.
    body   TEXT
) STRICT;

CREATE INDEX history_by_record ON history (record);
CREATE INDEX history_by_visit ON history (visit) WHERE visit IS NOT NULL;
