-- What users call. Each function gives what the Python method of its name gives.

CREATE TYPE joinfit.match AS (vertex text, score float8, side text);

-- The last condition raises the error for a wrong name even when there is no row to compare.
CREATE FUNCTION joinfit.embeddings(model text)
RETURNS TABLE (vertex text, side text, embedding real[])
LANGUAGE sql STABLE PARALLEL SAFE AS $$
SELECT v.vertex, v.side, v.embedding FROM joinfit.model_vertex v
WHERE v.version_id = (SELECT joinfit.graph_version(model))
  AND (SELECT joinfit.graph_version(model)) IS NOT NULL
$$;

-- Citus cannot plan a sub-select that joins a distributed table to that function inlined, and
-- PostgreSQL does not inline a strict one.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        ALTER FUNCTION joinfit.embeddings(text) STRICT;
    END IF;
END $$;

CREATE FUNCTION joinfit.recommend(
    model text, vertex anycompatible, k integer DEFAULT 10, side text DEFAULT NULL
) RETURNS SETOF joinfit.match LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    version bigint := joinfit.graph_version(model, 'node_embedding');
    own joinfit.model_vertex;
    prior float8;
    s record;
BEGIN
    k := joinfit.checked_k(k);
    IF version IS NULL OR vertex IS NULL THEN
        RETURN;
    END IF;
    own := joinfit.one_vertex(version, concat(vertex), side, true);
    prior := (joinfit.stored_floats(version, 'link_priors', own.position, own.position))[1];
    -- The other side, if there is one.
    SELECT * INTO s FROM joinfit.graph_sides(version) g
    ORDER BY own.position BETWEEN g.first AND g.last LIMIT 1;
    RETURN QUERY
    SELECT b.vertex, b.score + prior, b.side
    FROM joinfit.best_vertices(
        version, s.first, s.last,
        own.position || ARRAY(SELECT joinfit.stored_neighbours(version, own.position)),
        joinfit.stored_floats(version, 'link_priors', s.first, s.last),
        joinfit.dot_sql(own.embedding) || ' + own', k) b;
END
$$;

-- For a model that was stored before pgvector was installed. The index is built at COMMIT.
CREATE FUNCTION joinfit.index_vectors(model text) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    chosen bigint := joinfit.graph_version(model);
BEGIN
    IF joinfit.pgvector_schema() IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'an index needs pgvector: CREATE EXTENSION vector';
    END IF;
    UPDATE joinfit.model m SET current_version = m.current_version
    FROM joinfit.model_version v WHERE v.id = chosen AND m.id = v.model_id;
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = format('only its owner can index %L', model);
    END IF;
END
$$;
