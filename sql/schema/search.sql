-- Searching a graph model's vectors. Each public function gives what the Python method of its name
-- gives.

-- Returns `k`, or raises an error if it is below 1.
CREATE OR REPLACE FUNCTION joinfit._checked_k(k integer) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF k IS NULL OR k < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('k must be at least 1, not %L', k);
    END IF;
    RETURN k;
END
$$;

-- Returns SQL for the dot product of `vector` with a column e. Without pgvector the terms are
-- written out, which is several times faster than unnest, and bracketed to keep the tree shallow.
CREATE OR REPLACE FUNCTION joinfit._dot_sql(vector real[]) RETURNS text
LANGUAGE plpgsql STABLE SET extra_float_digits = 3 AS $$
DECLARE
    pgvector text := joinfit._pgvector_schema();
BEGIN
    IF pgvector IS NOT NULL THEN
        RETURN format('%1$s.inner_product(e::%1$s.vector, %2$L::real[]::%1$s.vector)',
                      pgvector, vector);
    END IF;
    RETURN (SELECT coalesce(string_agg(terms, ' + '), '0') FROM (
        SELECT '(' || string_agg(format('e[%s] * float8 %L', i, x::float8), ' + ') || ')'
        FROM unnest(vector) WITH ORDINALITY u (x, i) WHERE x <> 0
        GROUP BY i / 32 ORDER BY i / 32) g (terms));
END
$$;

-- Scans the vertices from `first` to `last` that are not `excluded`, and returns the `k` best by
-- the SQL `formula`. It can use `e`, the vertex's vector; `own`, its element of `numbers`, or else
-- its vector's length; and `part`, the value of the SQL `head`. A vertex whose `part` is below
-- `lowest` is skipped.
CREATE OR REPLACE FUNCTION joinfit._best_vertices(
    version bigint, first bigint, last bigint, excluded bigint[], numbers float8[], formula text,
    k integer, head text DEFAULT NULL, lowest float8 DEFAULT NULL
) RETURNS TABLE (vertex text, score float8, side text)
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    -- Joining an empty array unpacks e once, which each subscript would otherwise do again.
    RETURN QUERY EXECUTE format($sql$
        SELECT vertex, (%s)::float8, side FROM (
            SELECT *, %s AS part FROM (
                SELECT position, vertex, side, embedding || '{}'::real[] AS e,
                       coalesce($5[position - $2 + 1], length) AS own
                FROM joinfit.model_vertex
                WHERE version_id = $1 AND position BETWEEN $2 AND $3 AND position <> ALL ($4)
                OFFSET 0) v
            OFFSET 0) v
        WHERE $7 IS NULL OR part >= $7 ORDER BY 2 DESC, position LIMIT $6
    $sql$, formula, coalesce(head, '0'))
    USING version, first, last, excluded, numbers, k, lowest;
END
$$;

CREATE OR REPLACE FUNCTION joinfit.nearest(
    model text, vertex anycompatible, k integer DEFAULT 10, side text DEFAULT NULL,
    exact boolean DEFAULT false
) RETURNS SETOF joinfit.match LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    version bigint := joinfit._graph_version(model);
    own joinfit.model_vertex;
    length float8;
    large real[];
    small real[];
    head text;
    formula text;
    lowest float8;
    s record;
BEGIN
    k := joinfit._checked_k(k);
    IF version IS NULL OR vertex IS NULL THEN
        RETURN;
    END IF;
    own := joinfit._one_vertex(version, concat(vertex), side, false);
    SELECT * INTO s FROM joinfit._graph_sides(version) g WHERE own.position BETWEEN g.first AND g.last;
    IF NOT exact THEN
        RETURN QUERY
        SELECT v.vertex, n.score, v.side
        FROM joinfit._indexed_nearest(own, s.number, s.last - s.first + 1, k) n, LATERAL (
            SELECT * FROM joinfit.model_vertex v
            WHERE v.version_id = own.version_id AND v.position = n.place OFFSET 0) v
        ORDER BY n.score DESC, n.place;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    length := (SELECT sqrt(sum(x::float8 * x)) FROM unnest(own.embedding) x);
    -- The smaller elements can add no more to a score than their length. So the larger ones rule
    -- out most vertices, once a few have shown what the k-th best must reach.
    SELECT array_agg(x * is_large ORDER BY i), array_agg(x * (1 - is_large) ORDER BY i)
    INTO large, small
    FROM (SELECT x, i, (percent_rank() OVER (ORDER BY abs(x) DESC) < 0.45)::integer
          FROM unnest(own.embedding) WITH ORDINALITY u (x, i)) ranked (x, i, is_large);
    IF joinfit._pgvector_schema() IS NULL THEN
        head := format('(%s) / own', joinfit._dot_sql(large));
        formula := format('part + (%s) / own', joinfit._dot_sql(small));
        SELECT b.score - 1e-4 * length - (SELECT sqrt(sum(x::float8 * x)) FROM unnest(small) x)
        INTO lowest
        FROM joinfit._best_vertices(version, s.first, s.first + (s.last - s.first) / 25,
                                   ARRAY[own.position], NULL, formula, k, head) b
        ORDER BY b.score DESC OFFSET k - 1;
    ELSE
        formula := joinfit._dot_sql(own.embedding) || ' / own';
    END IF;
    RETURN QUERY
    SELECT b.vertex, least(greatest(b.score / greatest(length, 1e-18), -1), 1), b.side
    FROM joinfit._best_vertices(
        version, s.first, s.last, ARRAY[own.position], NULL, formula, k, head, lowest) b;
END
$$;
COMMENT ON FUNCTION joinfit.nearest IS
'Lists the k vertices most similar to a vertex, by the cosine of their vectors.';

CREATE OR REPLACE FUNCTION joinfit.recommend(
    model text, vertex anycompatible, k integer DEFAULT 10, side text DEFAULT NULL
) RETURNS SETOF joinfit.match LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    version bigint := joinfit._graph_version(model, 'node_embedding');
    own joinfit.model_vertex;
    prior float8;
    s record;
BEGIN
    k := joinfit._checked_k(k);
    IF version IS NULL OR vertex IS NULL THEN
        RETURN;
    END IF;
    own := joinfit._one_vertex(version, concat(vertex), side, true);
    prior := (joinfit._stored_floats(version, 'link_priors', own.position, own.position))[1];
    -- The other side, if there is one.
    SELECT * INTO s FROM joinfit._graph_sides(version) g
    ORDER BY own.position BETWEEN g.first AND g.last LIMIT 1;
    RETURN QUERY
    SELECT b.vertex, b.score + prior, b.side
    FROM joinfit._best_vertices(
        version, s.first, s.last,
        own.position || ARRAY(SELECT joinfit._stored_neighbours(version, own.position)),
        joinfit._stored_floats(version, 'link_priors', s.first, s.last),
        joinfit._dot_sql(own.embedding) || ' + own', k) b;
END
$$;
COMMENT ON FUNCTION joinfit.recommend IS
'Lists the k vertices most likely to link to a vertex, leaving out those that already do.';
