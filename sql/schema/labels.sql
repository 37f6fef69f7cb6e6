-- Predicting the labels of vertices with a node_classifier.

-- Returns the linear layer that turns a vector into labels. `weights` has each label's weights in
-- turn, and then zeros, so that a loop can read past the end.
CREATE OR REPLACE FUNCTION joinfit._stored_head(
    version bigint, OUT labels text[], OUT weights float8[], OUT biases float8[], OUT rates float8[],
    OUT exclusive boolean, OUT threshold float8
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    settings json := (SELECT v.parameters FROM joinfit.model_version v WHERE v.id = $1);
BEGIN
    labels := ARRAY(SELECT json_array_elements_text(settings -> 'labels'));
    weights := ARRAY(
        SELECT x FROM unnest(joinfit._stored_floats(version, 'head_weights')) WITH ORDINALITY u (x, i)
        ORDER BY (i - 1) % cardinality(labels), i) || array_fill(0::float8, ARRAY[7]);
    biases := joinfit._stored_floats(version, 'head_biases');
    rates := joinfit._stored_floats(version, 'label_rates');
    exclusive := settings ->> 'exclusive';
    threshold := settings ->> 'threshold';
END
$$;

-- Returns the probability of each label for a vector.
CREATE OR REPLACE FUNCTION joinfit._label_chances(vector real[], w float8[], biases float8[], exclusive boolean)
RETURNS float8[] LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    dim integer := cardinality(vector);
    e float8[] := vector::float8[] || array_fill(0::float8, ARRAY[7]);
    chances float8[] := biases;
    logit float8;
    top float8 := '-Infinity';
    total float8 := 0;
    at integer;
BEGIN
    FOR label IN 1 .. cardinality(biases) LOOP
        logit := biases[label];
        FOR i IN 1 .. dim BY 8 LOOP  -- a statement costs more than its arithmetic
            at := (label - 1) * dim + i;
            logit := logit + e[i] * w[at] + e[i + 1] * w[at + 1] + e[i + 2] * w[at + 2]
                + e[i + 3] * w[at + 3] + e[i + 4] * w[at + 4] + e[i + 5] * w[at + 5]
                + e[i + 6] * w[at + 6] + e[i + 7] * w[at + 7];
        END LOOP;
        chances[label] := logit;
        top := greatest(top, logit);
    END LOOP;
    -- The bounds keep exp from overflowing or underflowing, which are errors here.
    FOR label IN 1 .. cardinality(biases) LOOP
        chances[label] := CASE WHEN exclusive THEN exp(greatest(chances[label] - top, -600))
                               ELSE 1 / (1 + exp(least(greatest(-chances[label], -600), 600))) END;
        total := total + chances[label];
    END LOOP;
    RETURN CASE WHEN exclusive THEN ARRAY(SELECT unnest(chances) / total) ELSE chances END;
END
$$;

-- Returns the vectors of the named vertices. An id that had a label but no edge has none.
CREATE OR REPLACE FUNCTION joinfit._named_vectors(version bigint, vertices text[])
RETURNS TABLE (vertex text, embedding real[]) LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    settings json := (SELECT v.parameters FROM joinfit.model_version v WHERE v.id = $1);
    labelled bigint := settings ->> 'labelled_row';
    strays jsonb := settings -> 'ids_without_edges';
    side text := (SELECT v.side FROM joinfit.model_vertex v
                  WHERE v.version_id = version AND v.position = labelled);
BEGIN
    FOREACH vertex IN ARRAY vertices LOOP
        CONTINUE WHEN vertex IS NULL;
        embedding := CASE WHEN NOT strays ? vertex
                     THEN (joinfit._one_vertex(version, vertex, side, false)).embedding END;
        RETURN NEXT;
    END LOOP;
END
$$;

-- The vertices that had no label are stored with their predictions, which the first branch reads.
CREATE OR REPLACE FUNCTION joinfit.predict_vertices(
    model text, vertices anycompatiblearray DEFAULT NULL::text[], all_labels boolean DEFAULT false
) RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
WITH head AS MATERIALIZED (
    SELECT * FROM joinfit._stored_head(joinfit._graph_version(model, 'node_classifier'))
), kept AS MATERIALIZED (
    SELECT vertices IS NULL AND all_labels IS NOT TRUE
)
SELECT v.vertex, (SELECT labels FROM head)[unnest(v.labels)], unnest(v.chances)::float8
FROM joinfit.model_vertex v
WHERE (TABLE kept) AND v.version_id = (SELECT joinfit._graph_version(model, 'node_classifier'))
  AND v.labels IS NOT NULL
UNION ALL
SELECT v.vertex, p.label, p.chance
FROM (
    SELECT v.vertex, v.embedding FROM joinfit.model_vertex v
    WHERE vertices IS NULL AND v.version_id = (SELECT joinfit._graph_version(model))
      AND (v.position IN (SELECT unnest((  -- written so that the planner always hashes it
          SELECT joinfit._stored_integers(joinfit._graph_version(model), 'unlabelled', 8))))) IS TRUE
    UNION ALL
    SELECT * FROM joinfit._named_vectors(joinfit._graph_version(model), vertices::text[])
    WHERE vertices IS NOT NULL
) v, LATERAL (
    SELECT u.*, row_number() OVER (ORDER BY u.chance DESC, u.place) AS rank
    FROM unnest((SELECT labels FROM head), coalesce(
        joinfit._label_chances(v.embedding, (SELECT weights FROM head), (SELECT biases FROM head),
                              (SELECT exclusive FROM head)),
        (SELECT rates FROM head))) WITH ORDINALITY u (label, chance, place)
) p
WHERE NOT (TABLE kept) AND (SELECT labels FROM head) IS NOT NULL
  AND (all_labels OR p.rank = 1 OR p.chance >= (SELECT threshold FROM head))
$$;
COMMENT ON FUNCTION joinfit.predict_vertices(text, anycompatiblearray, boolean) IS
'Predicts the labels of the given vertices, by default of all that had no label.';

CREATE OR REPLACE FUNCTION joinfit.predict_vertices(model text, id text, all_labels boolean DEFAULT false)
RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
SELECT * FROM joinfit.predict_vertices(model, ARRAY[id], all_labels)
$$;
COMMENT ON FUNCTION joinfit.predict_vertices(text, text, boolean) IS
'Predicts the labels of one vertex.';
