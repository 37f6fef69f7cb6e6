-- Searching a graph model's vectors by a scan.

-- Of its vector, and never 0. An older model has an array of them, or none.
ALTER TABLE joinfit.model_vertex ADD length float8;

-- SQL for the dot product of `vector` with a column e. Without pgvector its terms are written
-- out, which is several times faster than unnest, and bracketed, which keeps the tree shallow.
CREATE OR REPLACE FUNCTION joinfit.dot_sql(vector real[]) RETURNS text
LANGUAGE plpgsql STABLE SET extra_float_digits = 3 AS $$
DECLARE
    pgvector text := joinfit.pgvector_schema();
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

DROP FUNCTION IF EXISTS joinfit.best_vertices;

-- The `k` best vertices from `first` to `last` that are not `excluded`, by a scan. `formula` is
-- SQL of a vertex's vector e, of its element `own` of `numbers` or else its length, and of `part`.
-- That is what the SQL `head` gives, and a vertex is passed over if it is below `lowest`.
CREATE FUNCTION joinfit.best_vertices(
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
                       coalesce($5[position - $2 + 1], length, (
                           SELECT greatest(sqrt(sum(x::float8 * x)), 1e-18) FROM unnest(embedding) x
                       )) AS own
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
    version bigint := joinfit.graph_version(model);
    own joinfit.model_vertex;
    length float8;
    lengths float8[];
    large real[];
    small real[];
    head text;
    formula text;
    lowest float8;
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
    IF own.length IS NULL THEN
        lengths := joinfit.stored_floats(version, 'lengths', s.first, s.last);
    END IF;
    -- The smaller elements can add no more to a score than their length. So the larger ones rule
    -- out most vertices, once a few have shown what the k-th best must reach.
    SELECT array_agg(x * is_large ORDER BY i), array_agg(x * (1 - is_large) ORDER BY i)
    INTO large, small
    FROM (SELECT x, i, (percent_rank() OVER (ORDER BY abs(x) DESC) < 0.45)::integer
          FROM unnest(own.embedding) WITH ORDINALITY u (x, i)) ranked (x, i, is_large);
    IF joinfit.pgvector_schema() IS NULL THEN
        head := format('(%s) / own', joinfit.dot_sql(large));
        formula := format('part + (%s) / own', joinfit.dot_sql(small));
        SELECT b.score - 1e-4 * length - (SELECT sqrt(sum(x::float8 * x)) FROM unnest(small) x)
        INTO lowest
        FROM joinfit.best_vertices(version, s.first, s.first + (s.last - s.first) / 25,
                                   ARRAY[own.position], lengths, formula, k, head) b
        ORDER BY b.score DESC OFFSET k - 1;
    ELSE
        formula := joinfit.dot_sql(own.embedding) || ' / own';
    END IF;
    RETURN QUERY
    SELECT b.vertex, least(greatest(b.score / greatest(length, 1e-18), -1), 1), b.side
    FROM joinfit.best_vertices(
        version, s.first, s.last, ARRAY[own.position], lengths, formula, k, head, lowest) b;
END
$$;
