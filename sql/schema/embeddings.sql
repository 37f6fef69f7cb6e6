-- A graph model's vectors, and the checks that a table model is given the same vectors that it was
-- trained on.

-- Returns the fingerprint that identifies a version's vectors. The version's number will not do: it
-- changes on import, and starts again when a model is dropped. Training draws the fingerprint at
-- random. The first release drew none, and knew its models by this hash.
CREATE OR REPLACE FUNCTION joinfit._fingerprint(version bigint) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT coalesce(v.fingerprint, md5(v.timings::jsonb::text || v.counts::jsonb::text))
            FROM joinfit.model_version v WHERE v.id = $1);
END
$$;

-- Returns the id of the model's version that has a fingerprint, or raises an error.
CREATE OR REPLACE FUNCTION joinfit._fingerprinted_version(model text, fingerprint text) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    named bigint := joinfit._model_id(model);
    kept bigint;
BEGIN
    FOR kept IN SELECT id FROM joinfit.model_version WHERE model_id = named ORDER BY id DESC LOOP
        IF joinfit._fingerprint(kept) = fingerprint THEN
            RETURN kept;
        END IF;
    END LOOP;
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
        '%L no longer has the embeddings that the model was trained on: retrain the model', model);
END
$$;

-- The last condition raises the error for a wrong name even when there is no row to compare.
CREATE OR REPLACE FUNCTION joinfit.embeddings(model text)
RETURNS TABLE (vertex text, side text, embedding real[])
LANGUAGE sql STABLE PARALLEL SAFE AS $$
SELECT v.vertex, v.side, v.embedding FROM joinfit.model_vertex v
WHERE v.version_id = (SELECT joinfit._graph_version(model))
  AND (SELECT joinfit._graph_version(model)) IS NOT NULL
$$;
COMMENT ON FUNCTION joinfit.embeddings(text) IS
'Lists the vector of each vertex of a graph model.';

CREATE OR REPLACE FUNCTION joinfit.embeddings(model text, fingerprint text)
RETURNS TABLE (vertex text, side text, embedding real[])
LANGUAGE sql STABLE PARALLEL SAFE AS $$
SELECT v.vertex, v.side, v.embedding FROM joinfit.model_vertex v
WHERE v.version_id = (SELECT joinfit._fingerprinted_version(model, fingerprint))
  AND (SELECT joinfit._fingerprinted_version(model, fingerprint)) IS NOT NULL
$$;
COMMENT ON FUNCTION joinfit.embeddings(text, text) IS
'Lists the vectors of the version with this fingerprint. The SQL that to_sql writes calls it.';

-- Citus cannot plan a sub-select that joins a distributed table to these functions inlined, and
-- PostgreSQL does not inline a strict function.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        ALTER FUNCTION joinfit.embeddings(text) STRICT;
        ALTER FUNCTION joinfit.embeddings(text, text) STRICT;
    END IF;
END $$;

-- `trained` maps each graph model's name to a fingerprint. A model that does not exist here cannot
-- have given the row its vectors, so it is passed over.
CREATE OR REPLACE FUNCTION joinfit.check_embeddings(trained json) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    model text;
    fingerprint text;
BEGIN
    FOR model, fingerprint IN SELECT * FROM json_each_text(trained) LOOP
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM joinfit.model m WHERE model IN (m.name, m.owner || '.' || m.name));
        IF joinfit._fingerprint(joinfit._version_id(model)) IS DISTINCT FROM fingerprint THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'the embeddings of %L are not those that this model was trained on: retrain it,'
                ' roll them back, or give predict, predict_into or to_sql a query that calls'
                ' joinfit.embeddings itself', model);
        END IF;
    END LOOP;
    RETURN true;
END
$$;
COMMENT ON FUNCTION joinfit.check_embeddings IS
'Raises an error unless the current embeddings are those that a model was trained on. The SQL '
'that to_sql writes calls it.';

-- Returns the versions of a graph model whose vectors a materialised view may hold, with the
-- current one first. Returns NULL if this role has no such model.
CREATE OR REPLACE FUNCTION joinfit._stored_versions(stored text, model text) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest bigint;
    top regclass;
    some_vectors text;
    found bigint[];
    below record;
    filled integer;
    newest integer := 0;
    changed integer;
BEGIN
    IF NOT EXISTS (SELECT FROM joinfit.model m WHERE model IN (m.name, m.owner || '.' || m.name)) THEN
        RETURN NULL;
    END IF;
    latest := joinfit._graph_version(model);
    BEGIN
        top := stored::regclass;
        EXECUTE format('SELECT FROM %s LIMIT 0', top);
    EXCEPTION WHEN insufficient_privilege THEN
        RETURN ARRAY[latest];  -- it is behind a view, and so is taken for a plain one
    END;

    SELECT string_agg(format('(SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL LIMIT 50)', attname, top),
                      ' UNION ')
    INTO some_vectors FROM pg_attribute
    WHERE attrelid = top AND atttypid = 'real[]'::regtype AND has_column_privilege(top, attnum, 'SELECT');
    IF some_vectors IS NOT NULL THEN
        EXECUTE format(
            'SELECT array_agg(id ORDER BY id = $2 DESC, id DESC) FROM (
                 SELECT version_id AS id, rank() OVER (ORDER BY count(*) DESC) FROM joinfit.model_vertex
                 WHERE version_id IN (SELECT id FROM joinfit.model_version WHERE model_id = $1)
                   AND embedding IN (%s) AND embedding <> array_fill(0::real, ARRAY[cardinality(embedding)])
                 GROUP BY 1) matches WHERE rank = 1', some_vectors)
        INTO found USING joinfit._model_id(model), latest;
        IF found IS NOT NULL THEN
            RETURN found;
        END IF;
    END IF;

    -- It holds what was computed from the vectors. They were the current ones if each materialised
    -- view on the way from them was filled after the one below it, and after the model last changed.
    changed := (SELECT age(m.xmin) FROM joinfit.model m WHERE m.id = joinfit._model_id(model));
    FOR below IN
        WITH RECURSIVE paths (class, oid, way) AS (
            SELECT 'pg_class'::regclass::oid, top::oid, '{}'::oid[]
            UNION
            SELECT refclassid, refobjid, way || ev_class
            FROM paths JOIN pg_rewrite r ON class = 'pg_class'::regclass AND ev_class = paths.oid
            JOIN pg_depend ON classid = r.tableoid AND objid = r.oid AND refobjid <> ALL (way || ev_class))
        SELECT c.oid::regclass AS name, step FROM paths, unnest(way) WITH ORDINALITY w (oid, step)
        JOIN pg_class c USING (oid)
        WHERE class = 'pg_proc'::regclass AND paths.oid = 'joinfit.embeddings(text)'::regprocedure
          AND relkind = 'm' AND relispopulated
          AND has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
        ORDER BY way, step
    LOOP
        EXECUTE format('SELECT min(age(xmin)) FROM %s', below.name) INTO filled;
        IF filled > changed OR (below.step > 1 AND filled < newest) THEN
            RETURN '{}';
        END IF;
        newest := filled;
    END LOOP;
    RETURN ARRAY[latest];
END
$$;

CREATE OR REPLACE FUNCTION joinfit.check_stored_embeddings(stored text, model text, fingerprint text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    held bigint[] := joinfit._stored_versions(stored, model);
BEGIN
    IF held IS NOT NULL
       AND NOT EXISTS (SELECT FROM unnest(held) id WHERE joinfit._fingerprint(id) = fingerprint) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the embeddings of %L in %s are not those that this model was trained on: refresh that'
            ' view, and then retrain the model if they are still not', model, stored);
    END IF;
    RETURN true;
END
$$;
COMMENT ON FUNCTION joinfit.check_stored_embeddings IS
'Raises an error unless a materialised view holds the embeddings that a model was trained on. '
'The SQL that to_sql writes calls it.';

-- Copies a table model's fingerprints to its scorer, where joinfit.predict checks them.
CREATE OR REPLACE FUNCTION joinfit._note_embeddings() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.embeddings := (
        SELECT json_object_agg(key, value)
        FROM joinfit.model_version v, json_each_text(v.parameters -> 'embeddings')
        WHERE v.id = NEW.version_id);
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER note_embeddings BEFORE INSERT ON joinfit.model_scorer
FOR EACH ROW EXECUTE FUNCTION joinfit._note_embeddings();
