CREATE TABLE idem.ledger (version integer NOT NULL);
INSERT INTO idem.ledger VALUES (0);

CREATE TABLE idem.records (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Random, and new with every write. A guess is checked by the stamps of what it read.
    stamp      bigint NOT NULL,
    expires_at bigint,
    key        bytea NOT NULL UNIQUE,
    place      bytea,
    watch      bytea,
    body       text NOT NULL
);
CREATE INDEX records_by_place ON idem.records (place) WHERE place IS NOT NULL;
CREATE INDEX records_by_watch ON idem.records (watch) WHERE watch IS NOT NULL;
CREATE INDEX records_by_expiry ON idem.records (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE idem.history (
    id    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at    bigint NOT NULL,
    key   bytea NOT NULL,
    visit bytea,
    body  text NOT NULL
);
CREATE INDEX history_by_key ON idem.history (key);
CREATE INDEX history_by_visit ON idem.history (visit) WHERE visit IS NOT NULL;

CREATE FUNCTION idem.millis(moment timestamptz) RETURNS bigint LANGUAGE sql STABLE
RETURN floor(date_part('epoch', moment) * 1000);

-- Ids are drawn before their transactions commit, so a follower of the history could pass one that
-- is yet to appear. Writers share this lock from before they draw until they end.
CREATE FUNCTION idem.last_settled_entry() RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '4s' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1768187245, 'idem.history'::regclass::oid::integer);
    RETURN coalesce((SELECT max(id) FROM idem.history), 0);
END $$;

-- Commits a batch's writes if what it assumed is true, and otherwise returns the truth.
--
-- A read is of a key (k), a range of places (p), a watch (w) or the records that are due (d).
-- Row 0 of the result has the time in `found_stamp`, and no body if the batch was committed. The
-- other rows are the records that each read finds.
CREATE FUNCTION idem.commit(
    locks bigint[], assumed_now bigint, lag_allowed bigint,
    read_kinds "char"[], read_lows bytea[], read_highs bytea[], read_limits bigint[], read_stamps bigint[],
    put_is_new boolean[], put_stamps bigint[], put_expiries bigint[],
    put_keys bytea[], put_places bytea[], put_watches bytea[], put_bodies text[],
    entry_times bigint[], entry_keys bytea[], entry_visits bytea[], entry_bodies text[],
    cleared_keys bytea[], cleared_visits bytea[], deleted_keys bytea[]
) RETURNS TABLE (found_by integer, found_stamp bigint, found_body text) LANGUAGE plpgsql
-- Plans are kept for the session, and one made while the tables were empty must still be good.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET lock_timeout = '4s' AS $$
DECLARE
    verdict text;
BEGIN
    -- Under any other level, the snapshot is older than the locks.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'idem needs the isolation level read committed' USING ERRCODE = 'ID001';
    END IF;
    PERFORM pg_advisory_xact_lock(lock) FROM unnest(locks) AS lock;

    -- This also stops a request that was given up on and arrives late.
    IF idem.millis(clock_timestamp()) - assumed_now NOT BETWEEN -50 AND lag_allowed AND lag_allowed IS NOT NULL THEN
        verdict := 'clock';
    END IF;
    -- One statement for each kind of read: starting one costs more than a look-up in it.
    IF verdict IS NULL AND 'k' = ANY (read_kinds) THEN
        PERFORM FROM unnest(read_kinds, read_lows, read_stamps) AS read (kind, low, stamps)
        WHERE kind = 'k' AND stamps <> coalesce((SELECT stamp FROM idem.records WHERE key = low), 0);
        verdict := CASE WHEN FOUND THEN 'stale' END;
    END IF;
    IF verdict IS NULL AND read_kinds && '{w,p}' THEN
        PERFORM FROM unnest(read_kinds, read_lows, read_highs, read_limits, read_stamps)
            AS read (kind, low, high, most, stamps)
        WHERE stamps <> CASE kind
            WHEN 'w' THEN (SELECT coalesce(bit_xor(stamp), 0) FROM idem.records WHERE watch = low)
            WHEN 'p' THEN (SELECT coalesce(bit_xor(stamp), 0) FROM (
                SELECT stamp FROM idem.records WHERE place BETWEEN low AND high ORDER BY place LIMIT most) AS placed)
        END;
        verdict := CASE WHEN FOUND THEN 'stale' END;
    END IF;
    IF verdict IS NULL AND 'd' = ANY (read_kinds) THEN
        PERFORM FROM unnest(read_kinds, read_limits, read_stamps) AS read (kind, most, stamps)
        WHERE kind = 'd' AND stamps <> (SELECT coalesce(bit_xor(stamp), 0) FROM (
            SELECT stamp FROM idem.records WHERE expires_at <= assumed_now ORDER BY expires_at, id LIMIT most) AS due);
        verdict := CASE WHEN FOUND THEN 'stale' END;
    END IF;

    IF verdict IS NOT NULL THEN
        FOR i IN 1..cardinality(read_kinds) LOOP
            CASE read_kinds[i]
            WHEN 'k' THEN
                RETURN QUERY SELECT i, stamp, body FROM idem.records WHERE key = read_lows[i];
            WHEN 'w' THEN
                RETURN QUERY SELECT i, stamp, body FROM idem.records WHERE watch = read_lows[i];
            WHEN 'p' THEN
                RETURN QUERY SELECT i, stamp, body FROM idem.records WHERE place BETWEEN read_lows[i] AND read_highs[i]
                    ORDER BY place LIMIT read_limits[i];
            WHEN 'd' THEN
                RETURN QUERY SELECT i, stamp, body FROM idem.records WHERE expires_at <= assumed_now
                    ORDER BY expires_at, id LIMIT read_limits[i];
            END CASE;
        END LOOP;
    ELSE
        IF current_setting('synchronous_commit') = 'off' THEN
            PERFORM set_config('synchronous_commit', 'on', true);
        END IF;
        IF true = ANY (put_is_new) THEN
            INSERT INTO idem.records (stamp, expires_at, key, place, watch, body)
            SELECT stamp, expires_at, key, place, watch, body
            FROM unnest(put_is_new, put_stamps, put_expiries, put_keys, put_places, put_watches, put_bodies)
                AS put (is_new, stamp, expires_at, key, place, watch, body)
            WHERE is_new;
        END IF;
        IF false = ANY (put_is_new) THEN
            UPDATE idem.records
            SET stamp = put.stamp, expires_at = put.expires_at, place = put.place, watch = put.watch, body = put.body
            FROM unnest(put_is_new, put_stamps, put_expiries, put_keys, put_places, put_watches, put_bodies)
                AS put (is_new, stamp, expires_at, key, place, watch, body)
            WHERE NOT is_new AND records.key = put.key;
        END IF;
        IF cardinality(entry_keys) > 0 THEN
            PERFORM pg_advisory_xact_lock_shared(1768187245, 'idem.history'::regclass::oid::integer);
            INSERT INTO idem.history (at, key, visit, body)
            SELECT * FROM unnest(entry_times, entry_keys, entry_visits, entry_bodies);
        END IF;
        IF cardinality(cleared_keys) + cardinality(cleared_visits) + cardinality(deleted_keys) > 0 THEN
            DELETE FROM idem.history WHERE key = ANY (cleared_keys);
            DELETE FROM idem.history WHERE visit = ANY (cleared_visits);
            DELETE FROM idem.records WHERE key = ANY (deleted_keys);
        END IF;
    END IF;
    found_by := 0;
    found_stamp := idem.millis(clock_timestamp());
    found_body := verdict;
    RETURN NEXT;
END $$;
