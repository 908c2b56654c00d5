CREATE INDEX records_by_place ON records (place) WHERE place IS NOT NULL;
CREATE INDEX records_by_watch ON records (watch, place) WHERE watch IS NOT NULL;
CREATE INDEX records_by_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;

CREATE INDEX history_by_record ON history (record);
CREATE INDEX history_by_visit ON history (visit) WHERE visit IS NOT NULL;
