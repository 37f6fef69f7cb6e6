-- Finding the parts of a stored graph model.

-- Returns the id of a graph model's current version, which must be of type `needed` if given.
CREATE OR REPLACE FUNCTION joinfit._graph_version(model text, needed text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    chosen bigint := joinfit._version_id(model);
    kind text := (SELECT v.model_type FROM joinfit.model_version v WHERE v.id = chosen);
BEGIN
    IF kind NOT IN ('node_embedding', 'node_classifier', 'category_embedding') OR kind <> needed THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L is a %s, and this needs a %s', model, kind, coalesce(needed, 'graph model'));
    END IF;
    RETURN chosen;
END
$$;

-- Returns a row for each side of a graph, with its vertices' positions and the type of their ids. A
-- graph that is not bipartite has one side.
CREATE OR REPLACE FUNCTION joinfit._graph_sides(version bigint)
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

-- Returns the SQL type in which to compare an id, or NULL if it can only equal the same text. Two
-- texts may spell one id, as 1.0 and 1.00 do.
CREATE OR REPLACE FUNCTION joinfit._id_type_of(id text, id_type text) RETURNS text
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

-- Returns the rows of a vertex: one for each side that has it, or only that of `side`.
CREATE OR REPLACE FUNCTION joinfit._find_vertex(version bigint, vertex text, side text)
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
    FOR s IN SELECT * FROM joinfit._graph_sides(version) g WHERE side IS NULL OR g.side = side LOOP
        type_sql := joinfit._id_type_of(vertex, s.id_type);
        CONTINUE WHEN type_sql IS NULL;
        RETURN QUERY EXECUTE format(
            'SELECT * FROM (SELECT * FROM joinfit.model_vertex'
            '               WHERE version_id = $1 AND position BETWEEN $2 AND $3 OFFSET 0) v'
            ' WHERE v.vertex::%1$s = $4::%1$s LIMIT 1', type_sql)
        USING version, s.first, s.last, vertex;
    END LOOP;
END
$$;

-- Returns the one vertex that a user means, or raises an error that says why there is none.
CREATE OR REPLACE FUNCTION joinfit._one_vertex(version bigint, vertex text, side text, first_side_wins boolean)
RETURNS joinfit.model_vertex LANGUAGE plpgsql STABLE AS $$
DECLARE
    matches joinfit.model_vertex[] := ARRAY(
        SELECT v FROM joinfit._find_vertex(version, $2, $3) v ORDER BY v.position);
    sides text[];
BEGIN
    IF cardinality(matches) > 1 AND NOT first_side_wins THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%L is on both sides: give side => %L or side => %L',
            vertex, matches[1].side, matches[2].side);
    ELSIF cardinality(matches) > 0 THEN
        RETURN matches[1];
    END IF;
    sides := ARRAY(SELECT g.side FROM joinfit._graph_sides(version) g WHERE g.side IS NOT NULL);
    IF side <> ALL (sides) AND side IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no side %L: %s', side,
            coalesce('its sides are ' || sides[1] || ' and ' || sides[2],
                     'the graph is not bipartite'));
    END IF;
    RAISE no_data_found USING MESSAGE = format(
        'the model has no vector for %s %L', coalesce(side, 'id'), vertex);
END
$$;

-- Returns the positions of a vertex's neighbours. A graph that is a join keeps, in place of its
-- edges, the spans of `span_members` that hold them.
CREATE OR REPLACE FUNCTION joinfit._stored_neighbours(version bigint, vertex bigint) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    ends bigint[] := joinfit._stored_integers(version, 'edge_offsets', 8, vertex, vertex + 1);
    members bytea;
BEGIN
    IF cardinality(ends) > 0 THEN
        RETURN QUERY
        SELECT unnest(joinfit._stored_integers(version, 'edge_targets', 4, ends[1], ends[2] - 1));
        RETURN;
    END IF;
    ends := joinfit._stored_integers(version, 'span_offsets', 8, vertex, vertex + 1);
    IF cardinality(ends) = 0 THEN
        RAISE insufficient_privilege USING MESSAGE =
            'recommend needs the graph''s edges, which come only with a model that is shared or'
            ' exported whole';
    END IF;
    ends := joinfit._stored_integers(version, 'spans', 4, 2 * ends[1], 2 * ends[2] - 1);
    IF cardinality(ends) < 1000 THEN
        RETURN QUERY
        SELECT unnest(joinfit._stored_integers(version, 'span_members', 4, ends[i], ends[i + 1] - 1))
        FROM generate_series(1, cardinality(ends), 2) i;
    ELSE  -- one read of all the members costs less than so many small ones
        members := joinfit._stored_bytes(version, 'span_members');
        RETURN QUERY
        SELECT DISTINCT joinfit._word_at(members, 4 * at::integer)::bigint
        FROM (SELECT generate_series(ends[i], ends[i + 1] - 1)
              FROM generate_series(1, cardinality(ends), 2) i) s (at);
    END IF;
END
$$;
