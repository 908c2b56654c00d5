-- The tables of version 2. The records are rewritten after this, and `schema-2-finish.sql` follows.

-- Building these afresh is quicker than keeping them up while every row changes.
DROP INDEX IF EXISTS idem.records_by_place, idem.records_by_watch, idem.records_by_expiry;

-- `body` is now an outline. A lease's renewal changes no indexed column, so with room on its page it
-- touches no index.
-- A row that cannot be read keeps the term 0, so every search meets it.
ALTER TABLE idem.records ADD COLUMN checksum bigint NOT NULL DEFAULT 0,
    ADD COLUMN terms integer[] NOT NULL DEFAULT '{0}', SET (fillfactor = 80);

-- Arguments (part 0) and results (part 1) that are too large for an outline.
CREATE TABLE idem.payloads (
    checksum bigint NOT NULL,
    part     bigint NOT NULL,
    key      bytea NOT NULL,
    terms    integer[] NOT NULL,
    body     text NOT NULL,
    PRIMARY KEY (key, part)
);

-- Commits only append their counts, so none waits for another's row.
CREATE TABLE idem.fresh_counts (
    at        bigint NOT NULL,
    count     bigint NOT NULL,
    namespace bytea NOT NULL,
    tool      bytea NOT NULL,
    event     text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- Those, summed by the minute, the hour and the day. `grain` is in milliseconds. Names are bytes,
-- since text cannot hold a NUL.
CREATE TABLE idem.counts (
    grain     bigint NOT NULL,
    at        bigint NOT NULL,
    count     bigint NOT NULL,
    namespace bytea NOT NULL,
    tool      bytea NOT NULL,
    event     text NOT NULL,
    PRIMARY KEY (grain, namespace, at, tool, event)
);

-- A role that could use the records can use the new tables in the same ways.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
        FROM pg_class, aclexplode(relacl) WHERE oid = 'idem.records'::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('GRANT %s ON idem.payloads, idem.fresh_counts, idem.counts TO %s', given.privilege_type, given.who);
    END LOOP;
END $$;

-- The same as `row::checksum`. A change of type rewrites the table, and leaves no dead rows.
ALTER TABLE idem.history ADD COLUMN checksum bigint NOT NULL DEFAULT 0;
ALTER TABLE idem.history ALTER COLUMN checksum TYPE bigint
    USING ('x' || encode(substr(sha256(coalesce(visit, '') || textsend(body)), 1, 8), 'hex'))::bit(64)::bigint;
