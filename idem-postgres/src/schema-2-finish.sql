CREATE INDEX records_by_place ON idem.records (place) WHERE place IS NOT NULL;
CREATE INDEX records_by_watch ON idem.records (watch, place) WHERE watch IS NOT NULL;
CREATE INDEX records_by_expiry ON idem.records (expires_at) WHERE expires_at IS NOT NULL;
-- The commit that fills the pending list merges it, so a short one keeps that wait short. A watched record
-- will be written again, and each version would add all its terms. Searches find those by their watch.
CREATE INDEX records_by_term ON idem.records USING gin (terms) WITH (gin_pending_list_limit = 512) WHERE watch IS NULL;
CREATE INDEX payloads_by_term ON idem.payloads USING gin (terms) WITH (gin_pending_list_limit = 512);

-- Moves the fresh counts into the sums, unless another session is at it. `kept_since` goes with `grains`.
CREATE FUNCTION idem.sum_up_counts(grains bigint[], kept_since bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    namespaces bytea[];
BEGIN
    IF pg_try_advisory_xact_lock(1768187246, 'idem.counts'::regclass::oid::integer) THEN
        WITH moved AS (DELETE FROM idem.fresh_counts RETURNING *), summed AS (
            INSERT INTO idem.counts
            SELECT grain, at - at % grain, sum(count), namespace, tool, event FROM moved, unnest(grains) AS grain
            GROUP BY 1, 2, 4, 5, 6
            ON CONFLICT (grain, namespace, at, tool, event) DO UPDATE SET count = counts.count + excluded.count
        ) SELECT array_agg(DISTINCT namespace) INTO namespaces FROM moved;
        FOR i IN 1..cardinality(grains) LOOP
            DELETE FROM idem.counts WHERE grain = grains[i] AND namespace = ANY (namespaces) AND at < kept_since[i];
        END LOOP;
    END IF;
END $$;

CREATE FUNCTION idem.refuse_version_1() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer idem has migrated it to schema 2' USING ERRCODE = 'ID002';
END $$;

-- Workers of version 1 write through this function.
CREATE OR REPLACE FUNCTION idem.commit(
    locks bigint[], assumed_now bigint, lag_allowed bigint,
    read_kinds "char"[], read_lows bytea[], read_highs bytea[], read_limits bigint[], read_stamps bigint[],
    put_is_new boolean[], put_stamps bigint[], put_expiries bigint[],
    put_keys bytea[], put_places bytea[], put_watches bytea[], put_bodies text[],
    entry_times bigint[], entry_keys bytea[], entry_visits bytea[], entry_bodies text[],
    cleared_keys bytea[], cleared_visits bytea[], deleted_keys bytea[]
) RETURNS TABLE (found_by integer, found_stamp bigint, found_body text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idem.refuse_version_1();
END $$;

-- One that waited for the migration's locks is inside the old function already. Its updates fail on
-- the new stamps, and its inserts on this.
ALTER TABLE idem.records ALTER COLUMN checksum SET DEFAULT idem.refuse_version_1();
ALTER TABLE idem.history ALTER COLUMN checksum SET DEFAULT idem.refuse_version_1();

-- Commits a batch's writes if what it assumed is true, and otherwise returns the truth.
--
-- A read is of a key (k), a range of places (p), a watch (w), a watch from a place on (f), the records
-- that are due (d), or a key's payloads (b), for which the stamp of that key's record vouches.
-- The last row of the result has the time in `stamp`, and no body if the batch was committed. The
-- others are what each read finds. A payload has its part in `id`.
CREATE FUNCTION idem.commit_batch(
    locks bigint[], lock_is_shared boolean[], assumed_now bigint, lag_allowed bigint,
    lacks_payloads boolean, needs_sync boolean,
    read_kinds "char"[], read_lows bytea[], read_highs bytea[], read_limits bigint[], read_stamps bigint[],
    put_is_new boolean[], put_stamps bigint[], put_expiries bigint[], put_checksums bigint[],
    put_keys bytea[], put_places bytea[], put_watches bytea[], put_terms text[], put_bodies text[],
    payload_checksums bigint[], payload_parts bigint[], payload_keys bytea[], payload_terms text[], payload_bodies text[],
    entry_times bigint[], entry_checksums bigint[], entry_keys bytea[], entry_visits bytea[], entry_bodies text[],
    count_sizes bigint[], count_namespaces bytea[], count_tools bytea[], count_events text[],
    grains bigint[], kept_since bigint[],
    cleared_keys bytea[], cleared_visits bytea[], deleted_keys bytea[]
) RETURNS TABLE (
    id bigint, stamp bigint, expires_at bigint, key bytea, place bytea, watch bytea, body text, checksum bigint,
    found_by integer
) LANGUAGE plpgsql
-- Plans are kept for the session, and one made while the tables were empty must still be good.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET lock_timeout = '4s' AS $$
#variable_conflict use_column
DECLARE
    verdict text := CASE WHEN lacks_payloads THEN 'stale' END;
BEGIN
    -- Under any other level, the snapshot is older than the locks.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'idem needs the isolation level read committed' USING ERRCODE = 'ID001';
    END IF;
    PERFORM CASE WHEN is_shared THEN pg_advisory_xact_lock_shared(lock) ELSE pg_advisory_xact_lock(lock) END
    FROM unnest(locks, lock_is_shared) AS wanted (lock, is_shared);

    -- This also stops a request that was given up on and arrives late.
    IF idem.millis(clock_timestamp()) - assumed_now NOT BETWEEN -50 AND lag_allowed AND lag_allowed IS NOT NULL THEN
        verdict := 'clock';
    END IF;
    -- Few statements: starting one costs more than a look-up in it. A record moves between watches,
    -- so those must be checked at one moment.
    IF verdict IS NULL AND 'k' = ANY (read_kinds) THEN
        PERFORM FROM unnest(read_kinds, read_lows, read_stamps) AS read (kind, low, stamps)
        WHERE kind = 'k' AND stamps <> coalesce((SELECT stamp FROM idem.records WHERE key = low), 0);
        verdict := CASE WHEN FOUND THEN 'stale' END;
    END IF;
    IF verdict IS NULL AND read_kinds && '{w,f,p}' THEN
        PERFORM FROM unnest(read_kinds, read_lows, read_highs, read_limits, read_stamps)
            AS read (kind, low, high, most, stamps)
        WHERE stamps <> CASE kind
            WHEN 'w' THEN (SELECT coalesce(bit_xor(stamp), 0) FROM idem.records WHERE watch = low)
            WHEN 'f' THEN (SELECT coalesce(bit_xor(stamp), 0) FROM (
                SELECT stamp FROM idem.records WHERE (watch, place) >= (low, high) AND watch <= low AND place IS NOT NULL
                ORDER BY watch, place LIMIT most) AS watched)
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
                RETURN QUERY SELECT id, stamp, expires_at, key, place, watch, body, checksum, i FROM idem.records
                    WHERE key = read_lows[i];
            WHEN 'w' THEN
                RETURN QUERY SELECT id, stamp, expires_at, key, place, watch, body, checksum, i FROM idem.records
                    WHERE watch = read_lows[i];
            WHEN 'f' THEN
                -- Written so that only the index on both columns gives the order.
                RETURN QUERY SELECT id, stamp, expires_at, key, place, watch, body, checksum, i FROM idem.records
                    WHERE (watch, place) >= (read_lows[i], read_highs[i]) AND watch <= read_lows[i] AND place IS NOT NULL
                    ORDER BY watch, place LIMIT read_limits[i];
            WHEN 'p' THEN
                RETURN QUERY SELECT id, stamp, expires_at, key, place, watch, body, checksum, i FROM idem.records
                    WHERE place BETWEEN read_lows[i] AND read_highs[i] ORDER BY place LIMIT read_limits[i];
            WHEN 'd' THEN
                RETURN QUERY SELECT id, stamp, expires_at, key, place, watch, body, checksum, i FROM idem.records
                    WHERE expires_at <= assumed_now ORDER BY expires_at, id LIMIT read_limits[i];
            WHEN 'b' THEN
                RETURN QUERY SELECT part, NULL::bigint, NULL::bigint, key, NULL::bytea, NULL::bytea, body, checksum, i
                    FROM idem.payloads WHERE key = read_lows[i];
            END CASE;
        END LOOP;
    ELSE
        IF NOT needs_sync THEN
            PERFORM set_config('synchronous_commit', 'off', true);
        ELSIF current_setting('synchronous_commit') = 'off' THEN
            PERFORM set_config('synchronous_commit', 'on', true);
        END IF;
        IF true = ANY (put_is_new) THEN
            INSERT INTO idem.records (stamp, expires_at, checksum, key, place, watch, terms, body)
            SELECT stamp, expires_at, checksum, key, place, watch, terms::integer[], body
            FROM unnest(put_is_new, put_stamps, put_expiries, put_checksums, put_keys, put_places, put_watches, put_terms, put_bodies)
                AS put (is_new, stamp, expires_at, checksum, key, place, watch, terms, body)
            WHERE is_new;
        END IF;
        IF false = ANY (put_is_new) THEN
            UPDATE idem.records
            SET stamp = put.stamp, expires_at = put.expires_at, checksum = put.checksum, place = put.place,
                watch = put.watch, terms = put.terms::integer[], body = put.body
            FROM unnest(put_is_new, put_stamps, put_expiries, put_checksums, put_keys, put_places, put_watches, put_terms, put_bodies)
                AS put (is_new, stamp, expires_at, checksum, key, place, watch, terms, body)
            WHERE NOT is_new AND records.key = put.key;
        END IF;
        -- A payload with no body is only deleted.
        IF cardinality(payload_keys) > 0 THEN
            FOR i IN 1..cardinality(payload_keys) LOOP
                DELETE FROM idem.payloads WHERE key = payload_keys[i] AND part = payload_parts[i];
            END LOOP;
            INSERT INTO idem.payloads (checksum, part, key, terms, body)
            SELECT checksum, part, key, terms::integer[], body
            FROM unnest(payload_checksums, payload_parts, payload_keys, payload_terms, payload_bodies)
                AS payload (checksum, part, key, terms, body)
            WHERE body IS NOT NULL;
        END IF;
        IF cardinality(cleared_keys) > 0 THEN
            DELETE FROM idem.history WHERE key = ANY (cleared_keys);
        END IF;
        IF cardinality(entry_keys) > 0 THEN
            PERFORM pg_advisory_xact_lock_shared(1768187245, 'idem.history'::regclass::oid::integer);
            INSERT INTO idem.history (at, checksum, key, visit, body)
            SELECT * FROM unnest(entry_times, entry_checksums, entry_keys, entry_visits, entry_bodies);
        END IF;
        IF cardinality(count_sizes) > 0 THEN
            INSERT INTO idem.fresh_counts
            SELECT assumed_now, * FROM unnest(count_sizes, count_namespaces, count_tools, count_events);
        END IF;
        IF cardinality(grains) > 0 THEN
            PERFORM idem.sum_up_counts(grains, kept_since);
        END IF;
        IF cardinality(cleared_visits) + cardinality(deleted_keys) > 0 THEN
            DELETE FROM idem.history WHERE visit = ANY (cleared_visits);
            DELETE FROM idem.payloads WHERE key = ANY (deleted_keys);
            DELETE FROM idem.records WHERE key = ANY (deleted_keys);
        END IF;
    END IF;
    found_by := 0;
    stamp := idem.millis(clock_timestamp());
    body := verdict;
    RETURN NEXT;
END $$;

-- Checks the next `most` rows of a table for what reading them would not show. Every row comes back,
-- with a `problem` if it has one. `after` and `position` are an id, or for payloads a key.
CREATE FUNCTION idem.check_rows(of_table text, after bytea, most bigint)
RETURNS TABLE ("position" bytea, name text, problem text) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    after_id bigint := ('x' || encode(substr(after, 1, 8), 'hex'))::bit(64)::bigint;
BEGIN
    CASE of_table
    WHEN 'records' THEN
        RETURN QUERY SELECT int8send(r.id), r.id::text, CASE
            WHEN r.id <> ALL (ARRAY(SELECT id FROM idem.records WHERE key = r.key))
                OR r.place IS NOT NULL AND r.id <> ALL (ARRAY(SELECT id FROM idem.records WHERE place = r.place))
                OR r.watch IS NOT NULL AND r.place IS NOT NULL AND r.id <> ALL (ARRAY(
                    SELECT id FROM idem.records WHERE (watch, place) >= (r.watch, r.place) AND watch <= r.watch
                    ORDER BY watch, place LIMIT 8))
            THEN 'an index does not lead to it, so its call could run again; run REINDEX on the schema' END
        FROM idem.records AS r WHERE r.id > after_id ORDER BY r.id LIMIT most;
    WHEN 'history' THEN
        RETURN QUERY SELECT int8send(h.id), h.id::text, CASE
            WHEN (SELECT count(*) FROM idem.records WHERE key = h.key) = 0
            THEN format('its record %s is missing, so that call would run again; restore a backup', encode(h.key, 'hex')) END
        FROM idem.history AS h WHERE h.id > after_id ORDER BY h.id LIMIT most;
    WHEN 'payloads' THEN
        RETURN QUERY SELECT p.key, encode(p.key, 'hex'), CASE
            WHEN (SELECT count(*) FROM idem.records WHERE key = p.key) = 0
            THEN 'its record is missing, so that call would run again; restore a backup' END
        FROM idem.payloads AS p WHERE p.key > after GROUP BY p.key ORDER BY p.key LIMIT most;
    END CASE;
END $$;
