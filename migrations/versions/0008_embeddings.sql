-- A table model's weights belong to the very vectors that it was trained on.

-- Names a version's vectors. Its number will not do: that changes on import, and starts again
-- when a model is dropped. No two runs have the same timings, and they are quick to read.
CREATE FUNCTION joinfit.fingerprint(version bigint) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT md5(v.timings::jsonb::text || v.counts::jsonb::text)
            FROM joinfit.model_version v WHERE v.id = $1);
END
$$;

-- Table models that were stored before this revision have a sum over all the vectors instead.
CREATE FUNCTION joinfit.has_fingerprint(version bigint, fingerprint text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF length(fingerprint) = 32 THEN
        RETURN joinfit.fingerprint(version) = fingerprint;
    END IF;
    RETURN (SELECT sum(('x' || left(md5(array_send(v.embedding)), 8))::bit(32)::int8)::text
            FROM joinfit.model_vertex v WHERE v.version_id = version) = fingerprint;
END
$$;

CREATE FUNCTION joinfit.fingerprinted_version(model text, fingerprint text) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    named bigint := joinfit.model_id(model);
    kept bigint;
BEGIN
    FOR kept IN SELECT id FROM joinfit.model_version WHERE model_id = named ORDER BY id DESC LOOP
        IF joinfit.has_fingerprint(kept, fingerprint) THEN
            RETURN kept;
        END IF;
    END LOOP;
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
        '%L no longer has the embeddings that the model was trained on: retrain the model', model);
END
$$;

-- As embeddings(model), but of the version with this fingerprint.
CREATE FUNCTION joinfit.embeddings(model text, fingerprint text)
RETURNS TABLE (vertex text, side text, embedding real[])
LANGUAGE sql STABLE PARALLEL SAFE AS $$
SELECT v.vertex, v.side, v.embedding FROM joinfit.model_vertex v
WHERE v.version_id = (SELECT joinfit.fingerprinted_version(model, fingerprint))
  AND (SELECT joinfit.fingerprinted_version(model, fingerprint)) IS NOT NULL
$$;

DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        ALTER FUNCTION joinfit.embeddings(text, text) STRICT;
    END IF;
END $$;

-- For rows whose vectors may be a graph model's current ones. `trained` has a fingerprint by each
-- model's name. One that is not here gave no vectors, so there is nothing to hold against it.
CREATE FUNCTION joinfit.check_embeddings(trained json) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    model text;
    fingerprint text;
BEGIN
    FOR model, fingerprint IN SELECT * FROM json_each_text(trained) LOOP
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM joinfit.model m WHERE model IN (m.name, m.owner || '.' || m.name));
        IF joinfit.has_fingerprint(joinfit.version_id(model), fingerprint) IS NOT true THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'the embeddings of %L are not those that this model was trained on: retrain it,'
                ' roll them back, or give predict, predict_into or to_sql a query that calls'
                ' joinfit.embeddings itself', model);
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- joinfit.predict checks these for each row, so the slow fingerprints are left out.
ALTER TABLE joinfit.model_scorer ADD embeddings json;

CREATE FUNCTION joinfit.note_embeddings() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.embeddings := (
        SELECT json_object_agg(key, value)
        FROM joinfit.model_version v, json_each_text(v.parameters -> 'embeddings')
        WHERE v.id = NEW.version_id AND length(value) = 32);
    RETURN NEW;
END
$$;

CREATE TRIGGER note_embeddings BEFORE INSERT ON joinfit.model_scorer
FOR EACH ROW EXECUTE FUNCTION joinfit.note_embeddings();
