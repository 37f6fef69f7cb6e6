-- Finding the parts of a stored graph model.

-- A hash index, because a B-tree refuses long ids.
CREATE INDEX model_vertex_by_id ON joinfit.model_vertex USING hash (vertex);

-- Finding things ----------------------------------------------------------------------------------

-- The current version of a graph model, which must be of type `needed` if that is given.
CREATE FUNCTION joinfit.graph_version(model text, needed text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    chosen bigint := joinfit.version_id(model);
    kind text := (SELECT v.model_type FROM joinfit.model_version v WHERE v.id = chosen);
BEGIN
    IF kind NOT IN ('node_embedding', 'node_classifier', 'category_embedding') OR kind <> needed THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L is a %s, and this needs a %s', model, kind, coalesce(needed, 'graph model'));
    END IF;
    RETURN chosen;
END
$$;

-- One row for each side, or one in all: its vertices' positions, and the type of their ids.
CREATE FUNCTION joinfit.graph_sides(version bigint)
RETURNS TABLE (number integer, side text, first bigint, last bigint, id_type text)
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 2 AS $$
DECLARE
    settings json := (SELECT v.parameters FROM joinfit.model_version v WHERE v.id = $1);
    split bigint := coalesce((settings ->> 'split')::bigint, 0);
    final bigint := (SELECT v.position FROM joinfit.model_vertex v WHERE v.version_id = version
                     ORDER BY v.position DESC LIMIT 1);
BEGIN
    RETURN QUERY
    SELECT s.number, (SELECT v.side FROM joinfit.model_vertex v
                      WHERE v.version_id = version AND v.position = s.first),
           s.first, s.last, settings -> 'id_types' ->> s.number
    FROM (VALUES (0, 0, coalesce(nullif(split, 0) - 1, final)), (1, nullif(split, 0), final))
         s (number, first, last)
    WHERE s.first <= s.last;
END
$$;

-- Two texts may spell one id, as 1.0 and 1.00 do, or a uuid in capitals and in small letters. This
-- is the SQL type to compare them in, or NULL if `id` can only equal the same text.
CREATE FUNCTION joinfit.id_type_of(id text, id_type text) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF id_type NOT IN ('bool', 'bytea', 'date', 'float4', 'float8', 'int8', 'numeric', 'timestamp',
                       'timestamptz', 'uuid') THEN
        RETURN NULL;
    END IF;
    EXECUTE format('SELECT $1::pg_catalog.%I', id_type) USING id;
    RETURN format('pg_catalog.%I', id_type);
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END
$$;

-- A vertex's rows: one for each side that has it, or only that of `side`.
CREATE FUNCTION joinfit.find_vertex(version bigint, vertex text, side text)
RETURNS SETOF joinfit.model_vertex LANGUAGE plpgsql STABLE ROWS 1 AS $$
#variable_conflict use_variable
DECLARE
    s record;
    type_sql text;
BEGIN
    -- Adding 0 keeps the planner off the primary key, which would read the whole model.
    RETURN QUERY SELECT * FROM joinfit.model_vertex v
    WHERE v.vertex = vertex AND v.version_id + 0 = version AND (side IS NULL OR v.side = side);
    IF FOUND THEN
        RETURN;
    END IF;
    FOR s IN SELECT * FROM joinfit.graph_sides(version) g WHERE side IS NULL OR g.side = side LOOP
        type_sql := joinfit.id_type_of(vertex, s.id_type);
        CONTINUE WHEN type_sql IS NULL;
        RETURN QUERY EXECUTE format(
            'SELECT * FROM (SELECT * FROM joinfit.model_vertex'
            '               WHERE version_id = $1 AND position BETWEEN $2 AND $3 OFFSET 0) v'
            ' WHERE v.vertex::%1$s = $4::%1$s LIMIT 1', type_sql)
        USING version, s.first, s.last, vertex;
    END LOOP;
END
$$;

-- The one vertex that a user means, or an error that says why there is none.
CREATE FUNCTION joinfit.one_vertex(version bigint, vertex text, side text, first_side_wins boolean)
RETURNS joinfit.model_vertex LANGUAGE plpgsql STABLE AS $$
DECLARE
    matches joinfit.model_vertex[] := ARRAY(
        SELECT v FROM joinfit.find_vertex(version, $2, $3) v ORDER BY v.position);
    sides text[];
BEGIN
    IF cardinality(matches) > 1 AND NOT first_side_wins THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%L is on both sides: give side => %L or side => %L',
            vertex, matches[1].side, matches[2].side);
    ELSIF cardinality(matches) > 0 THEN
        RETURN matches[1];
    END IF;
    sides := ARRAY(SELECT g.side FROM joinfit.graph_sides(version) g WHERE g.side IS NOT NULL);
    IF side <> ALL (sides) AND side IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no side %L: %s', side,
            coalesce('its sides are ' || sides[1] || ' and ' || sides[2],
                     'the graph is not bipartite'));
    END IF;
    RAISE no_data_found USING MESSAGE = format(
        'the model has no vector for %s %L', coalesce(side, 'id'), vertex);
END
$$;

-- Reading stored arrays ---------------------------------------------------------------------------

-- The little-endian integer in the four bytes from `at`.
CREATE FUNCTION joinfit.word_at(bytes bytea, at integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN get_byte(bytes, at) | (get_byte(bytes, at + 1) << 8) | (get_byte(bytes, at + 2) << 16)
       | (get_byte(bytes, at + 3) << 24);

-- The finite float4 that has these bits.
CREATE FUNCTION joinfit.word_as_float(word integer) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (((word >> 31) | 1) * ((word & 8388607) | least(word & 2139095040, 8388608)))::float8
       * 2::float8 ^ (greatest((word >> 23) & 255, 1) - 150)::float8;

-- The bytes of a stored array from `first` up to `stop`. Only the pages that hold them are read.
CREATE FUNCTION joinfit.stored_bytes(
    version bigint, name text, first bigint DEFAULT 0, stop bigint DEFAULT 4611686018427387904
) RETURNS bytea LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (
        SELECT string_agg(substr(
            a.chunk, greatest(first - a.start, 0)::integer + 1,
            (least(stop, a.start + length(a.chunk)) - greatest(first, a.start))::integer
        ), '' ORDER BY a.start)
        FROM joinfit.model_array a
        WHERE a.version_id = version AND a.name = stored_bytes.name
          AND a.start < stop AND a.start + length(a.chunk) > first);
END
$$;

-- The elements of a stored float32 array, from `first` to `last`.
CREATE FUNCTION joinfit.stored_floats(
    version bigint, name text, first bigint DEFAULT 0, last bigint DEFAULT 2147483647
) RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes bytea := joinfit.stored_bytes(version, name, 4 * first, 4 * last + 4);
BEGIN
    RETURN ARRAY(
        SELECT joinfit.word_as_float(word)
        FROM (SELECT joinfit.word_at(bytes, at)
              FROM (SELECT generate_series(0, length(bytes) - 4, 4)) s (at) OFFSET 0) w (word));
END
$$;

-- The same of an array of int32 (`width` 4) or int64 (8), none of them negative.
CREATE FUNCTION joinfit.stored_integers(
    version bigint, name text, width integer, first bigint DEFAULT 0,
    last bigint DEFAULT 1099511627776
) RETURNS bigint[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes bytea := joinfit.stored_bytes(version, name, width * first, width * (last + 1));
BEGIN
    RETURN ARRAY(
        SELECT (joinfit.word_at(bytes, at) & 4294967295)
               + CASE width WHEN 8 THEN joinfit.word_at(bytes, at + 4)::bigint << 32 ELSE 0 END
        FROM (SELECT generate_series(0, length(bytes) - width, width)) s (at));
END
$$;
