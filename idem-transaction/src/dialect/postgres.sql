CREATE TABLE IF NOT EXISTS idem_calls (
    key         text COLLATE "C" PRIMARY KEY,
    format      bigint NOT NULL,
    namespace   text NOT NULL,
    tool        text NOT NULL,
    state       text NOT NULL,
    fingerprint text NOT NULL,
    arguments   text,
    result      text,
    done_at     timestamptz
);
CREATE INDEX IF NOT EXISTS idem_calls_by_age ON idem_calls (done_at) WHERE state = 'done';
