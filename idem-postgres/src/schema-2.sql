-- The tables of version 2. The records are rewritten after this, and `schema-2-finish.sql` follows.

-- Building these afresh is quicker than keeping them up while every row changes.
DROP INDEX IF EXISTS idem.records_by_place, idem.records_by_watch, idem.records_by_expiry;

-- `body` is now an outline. A lease's renewal changes no indexed column, so with room on its page it
-- touches no index.
ALTER TABLE idem.records ADD COLUMN checksum bigint NOT NULL DEFAULT 0, SET (fillfactor = 80);

-- Arguments (part 0) and results (part 1) that are too large for an outline.
CREATE TABLE idem.payloads (
    checksum bigint NOT NULL,
    part     bigint NOT NULL,
    key      bytea NOT NULL,
    body     text NOT NULL,
    PRIMARY KEY (key, part)
);

-- A role that could use the records can use the new table in the same ways.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
        FROM pg_class, aclexplode(relacl) WHERE oid = 'idem.records'::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('GRANT %s ON idem.payloads TO %s', given.privilege_type, given.who);
    END LOOP;
END $$;

-- The same as `row::checksum`. A change of type rewrites the table, and leaves no dead rows.
ALTER TABLE idem.history ADD COLUMN checksum bigint NOT NULL DEFAULT 0;
ALTER TABLE idem.history ALTER COLUMN checksum TYPE bigint
    USING ('x' || encode(substr(sha256(coalesce(visit, '') || textsend(body)), 1, 8), 'hex'))::bit(64)::bigint;
