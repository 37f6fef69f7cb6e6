-- A shared model gives what scoring needs, and its metrics. The rest is for its owner, and for the
-- roles that it is shared with whole. engine/registry/withheld.py does the same for a file.

ALTER TABLE joinfit.model ADD shared_whole text[] NOT NULL DEFAULT '{}';
GRANT UPDATE (shared_whole) ON joinfit.model TO PUBLIC;

CREATE FUNCTION joinfit.reads_whole(version bigint) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM joinfit.model_version v JOIN joinfit.model m ON m.id = v.model_id
        WHERE v.id = $1 AND (joinfit.acts_as(m.owner) OR joinfit.acts_as_any(m.shared_whole)));
END
$$;

-- Sums by level show the row of a rare level, and edges are the training rows themselves.
CREATE POLICY withheld ON joinfit.model_array AS RESTRICTIVE FOR SELECT
USING (name !~ '^(aggregates\.|edge_|span|link_priors)' OR joinfit.reads_whole(version_id));

-- A query may hold keys and data as constants, and a plan holds values of sampled rows.
CREATE TABLE joinfit.model_source (
    version_id bigint PRIMARY KEY
        REFERENCES joinfit.model_version ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    query text NOT NULL,
    plan text NOT NULL,
    options json NOT NULL
);
ALTER TABLE joinfit.model_source ENABLE ROW LEVEL SECURITY;
CREATE POLICY withheld ON joinfit.model_source FOR SELECT USING (joinfit.reads_whole(version_id));

CREATE FUNCTION joinfit.without_queries(options json) RETURNS json
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF json_typeof(options) <> 'object' THEN
        RETURN options;
    END IF;
    RETURN (
        SELECT coalesce(json_object_agg(key, CASE
            WHEN key IN ('labels', 'features', 'categories') AND json_typeof(value) = 'string'
            THEN NULL ELSE value END), '{}')
        FROM json_each(options));
END
$$;

INSERT INTO joinfit.model_source SELECT id, query, plan, options FROM joinfit.model_version;
UPDATE joinfit.model_version SET query = '', plan = '', options = joinfit.without_queries(options);
SET CONSTRAINTS joinfit.model_source_version_id_fkey IMMEDIATE;
SET CONSTRAINTS joinfit.model_source_version_id_fkey DEFERRED;

-- Row security hides only whole rows, so each new version's source is moved to a row of its own.
CREATE FUNCTION joinfit.move_source() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO joinfit.model_source VALUES (NEW.id, NEW.query, NEW.plan, NEW.options);
    NEW.query := '';
    NEW.plan := '';
    NEW.options := joinfit.without_queries(NEW.options);
    RETURN NEW;
END
$$;
REVOKE EXECUTE ON FUNCTION joinfit.move_source FROM PUBLIC;

CREATE TRIGGER move_source BEFORE INSERT ON joinfit.model_version FOR EACH ROW
WHEN (NEW.query || NEW.plan <> '' AND NEW.options IS NOT NULL)
EXECUTE FUNCTION joinfit.move_source();

-- Each version as it was stored, as far as this role may read it.
CREATE VIEW joinfit.stored_version WITH (security_invoker) AS
SELECT v.id, v.model_id, v.version, v.format, v.created_at, v.search_path, v.time_zone, v.model_type,
       coalesce(s.query, '') AS query, coalesce(s.plan, '') AS plan,
       coalesce(s.options, v.options) AS options,
       v.parameters, v.metrics, v.counts, v.notices, v.timings
FROM joinfit.model_version v LEFT JOIN joinfit.model_source s ON s.version_id = v.id;

CREATE OR REPLACE VIEW joinfit.versions WITH (security_invoker) AS
SELECT m.name, m.owner, v.version, v.version = m.current_version AS is_current, v.model_type,
       v.created_at, v.metrics::jsonb, v.counts::jsonb, v.options::jsonb, v.timings::jsonb,
       v.notices::jsonb, v.query, v.plan, m.shared_with,
       CASE WHEN v.query <> '' THEN joinfit.statement(m.name, v.model_type, v.options, v.query)
       END AS statement,
       v.search_path, v.time_zone, m.shared_whole
FROM joinfit.model m
JOIN joinfit.stored_version v ON v.model_id = m.id;

GRANT SELECT ON joinfit.model_source, joinfit.stored_version TO PUBLIC;
-- pg_dump --enable-row-security reads these too.
GRANT SELECT ON ALL SEQUENCES IN SCHEMA joinfit TO PUBLIC;

DROP FUNCTION IF EXISTS joinfit.share(text, text);
CREATE FUNCTION joinfit.share(model text, role text, whole boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit.own_model(model);
    reader text := CASE role WHEN 'PUBLIC' THEN 'public' ELSE role END;
BEGIN
    IF reader IS DISTINCT FROM 'public' AND to_regrole(quote_ident(reader)) IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('there is no role %L', role);
    END IF;
    UPDATE joinfit.model
    SET shared_with = array_remove(shared_with, reader) || reader,
        shared_whole = array_remove(shared_whole, reader) || CASE WHEN whole THEN ARRAY[reader] END
    WHERE id = own.id;
END
$$;

-- A misspelt role is an error, or the model would stay shared unnoticed.
CREATE OR REPLACE FUNCTION joinfit.unshare(model text, role text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit.own_model(model);
    reader text := CASE role WHEN 'PUBLIC' THEN 'public' ELSE role END;
BEGIN
    IF array_position(own.shared_with, reader) IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('model %L is not shared with %L', model, role),
            DETAIL = format('It is shared with: %s.', coalesce(
                nullif(array_to_string(own.shared_with, ', '), ''), 'nobody'));
    END IF;
    UPDATE joinfit.model
    SET shared_with = array_remove(shared_with, reader),
        shared_whole = array_remove(shared_whole, reader)
    WHERE id = own.id;
END
$$;

-- Queues the current version's statement, under the settings that it was trained with. While
-- that job waits it is not queued twice, so a schedule builds no backlog.
CREATE OR REPLACE FUNCTION joinfit.retrain(model text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit.own_model(model);
    v joinfit.versions;
    dates text;
    job bigint;
BEGIN
    SELECT * INTO STRICT v FROM joinfit.versions
    WHERE name = own.name AND owner = own.owner AND is_current;
    IF v.statement IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'model %L came without its query: import a file that was exported whole', model);
    END IF;
    SELECT coalesce(parameters ->> 'date_style', current_setting('DateStyle')) INTO dates
    FROM joinfit.model_version WHERE model_id = own.id AND version = own.current_version;
    SELECT j.id INTO job FROM joinfit.job j
    WHERE j.status = 'queued' AND joinfit.refusal(j) IS NULL
      AND (j.owner, j.statement, j.search_path, j.time_zone, j.date_style)
        = (v.owner, v.statement, v.search_path, v.time_zone, dates);
    IF NOT FOUND THEN
        PERFORM joinfit.check_owner(v.owner);
        INSERT INTO joinfit.job (owner, statement, search_path, time_zone, date_style)
        VALUES (v.owner, v.statement, v.search_path, v.time_zone, dates)
        RETURNING id INTO job;
    END IF;
    RETURN job;
END
$$;

-- The positions of a vertex's neighbours. A graph that is a join keeps, in place of its edges,
-- the spans of `span_members` that hold them.
CREATE OR REPLACE FUNCTION joinfit.stored_neighbours(version bigint, vertex bigint) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    ends bigint[] := joinfit.stored_integers(version, 'edge_offsets', 8, vertex, vertex + 1);
    members bytea;
BEGIN
    IF cardinality(ends) > 0 THEN
        RETURN QUERY
        SELECT unnest(joinfit.stored_integers(version, 'edge_targets', 4, ends[1], ends[2] - 1));
        RETURN;
    END IF;
    ends := joinfit.stored_integers(version, 'span_offsets', 8, vertex, vertex + 1);
    IF cardinality(ends) = 0 THEN
        RAISE insufficient_privilege USING MESSAGE =
            'recommend needs the graph''s edges, which come only with a model that is shared or'
            ' exported whole';
    END IF;
    ends := joinfit.stored_integers(version, 'spans', 4, 2 * ends[1], 2 * ends[2] - 1);
    IF cardinality(ends) < 1000 THEN
        RETURN QUERY
        SELECT unnest(joinfit.stored_integers(version, 'span_members', 4, ends[i], ends[i + 1] - 1))
        FROM generate_series(1, cardinality(ends), 2) i;
    ELSE  -- one read of all the members costs less than so many small ones
        members := joinfit.stored_bytes(version, 'span_members');
        RETURN QUERY
        SELECT DISTINCT joinfit.word_at(members, 4 * at::integer)::bigint
        FROM (SELECT generate_series(ends[i], ends[i + 1] - 1)
              FROM generate_series(1, cardinality(ends), 2) i) s (at);
    END IF;
END
$$;
