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

CREATE FUNCTION joinfit.nearest(
    model text, vertex anycompatible, k integer DEFAULT 10, side text DEFAULT NULL,
    exact boolean DEFAULT false
) RETURNS SETOF joinfit.match LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    version bigint := joinfit.graph_version(model);
    own joinfit.model_vertex;
    length float8;
    s record;
BEGIN
    k := joinfit.checked_k(k);
    IF version IS NULL OR vertex IS NULL THEN
        RETURN;
    END IF;
    own := joinfit.one_vertex(version, concat(vertex), side, false);
    SELECT * INTO s FROM joinfit.graph_sides(version) g WHERE own.position BETWEEN g.first AND g.last;
    IF NOT exact THEN
        RETURN QUERY
        SELECT v.vertex, n.score, v.side
        FROM joinfit.indexed_nearest(own, s.number, s.last - s.first + 1, k) n, LATERAL (
            SELECT * FROM joinfit.model_vertex v
            WHERE v.version_id = own.version_id AND v.position = n.place OFFSET 0) v
        ORDER BY n.score DESC, n.place;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    length := (SELECT sqrt(sum(x::float8 * x)) FROM unnest(own.embedding) x);
    RETURN QUERY
    SELECT b.vertex, least(greatest(b.score / greatest(length, 1e-18), -1), 1), b.side
    FROM joinfit.best_vertices(
        version, s.first, s.last, ARRAY[own.position],
        joinfit.stored_floats(version, 'lengths', s.first, s.last),
        format('(%s) / coalesce(own, (SELECT greatest(sqrt(sum(x::float8 * x)), 1e-18)'
               ' FROM unnest(e) x))', joinfit.dot_sql(own.embedding)), k) b;
END
$$;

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

CREATE FUNCTION joinfit.predict_vertices(
    model text, vertices anycompatiblearray DEFAULT NULL::text[], all_labels boolean DEFAULT false
) RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
WITH head AS MATERIALIZED (
    SELECT * FROM joinfit.stored_head(joinfit.graph_version(model, 'node_classifier'))
)
SELECT v.vertex, p.label, p.chance
FROM (
    SELECT v.vertex, v.embedding FROM joinfit.model_vertex v
    WHERE vertices IS NULL AND v.version_id = (SELECT joinfit.graph_version(model))
      AND (v.position IN (SELECT unnest((  -- written so that the planner always hashes it
          SELECT joinfit.stored_integers(joinfit.graph_version(model), 'unlabelled', 8))))) IS TRUE
    UNION ALL
    SELECT * FROM joinfit.named_vectors(joinfit.graph_version(model), vertices::text[])
    WHERE vertices IS NOT NULL
) v, LATERAL (
    SELECT u.*, row_number() OVER (ORDER BY u.chance DESC, u.place) AS rank
    FROM unnest((SELECT labels FROM head), coalesce(
        joinfit.label_chances(v.embedding, (SELECT weights FROM head), (SELECT biases FROM head),
                              (SELECT exclusive FROM head)),
        (SELECT rates FROM head))) WITH ORDINALITY u (label, chance, place)
) p
WHERE (SELECT labels FROM head) IS NOT NULL
  AND (all_labels OR p.rank = 1 OR p.chance >= (SELECT threshold FROM head))
$$;

CREATE FUNCTION joinfit.predict_vertices(model text, id text, all_labels boolean DEFAULT false)
RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
SELECT * FROM joinfit.predict_vertices(model, ARRAY[id], all_labels)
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
