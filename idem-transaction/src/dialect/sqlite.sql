CREATE TABLE IF NOT EXISTS idem_calls (
    key         TEXT NOT NULL PRIMARY KEY,
    format      INTEGER NOT NULL,
    namespace   TEXT NOT NULL,
    tool        TEXT NOT NULL,
    state       TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    arguments   TEXT,
    result      TEXT,
    done_at     INTEGER -- milliseconds since 1970
);
CREATE INDEX IF NOT EXISTS idem_calls_by_age ON idem_calls (done_at) WHERE state = 'done';
