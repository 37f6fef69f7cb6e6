-- A node_classifier's head.

-- A classifier's head. `weights` has each label's in a run, and then zeros to read past.
CREATE FUNCTION joinfit.stored_head(
    version bigint, OUT labels text[], OUT weights float8[], OUT biases float8[], OUT rates float8[],
    OUT exclusive boolean, OUT threshold float8
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    settings json := (SELECT v.parameters FROM joinfit.model_version v WHERE v.id = $1);
BEGIN
    labels := ARRAY(SELECT json_array_elements_text(settings -> 'labels'));
    weights := ARRAY(
        SELECT x FROM unnest(joinfit.stored_floats(version, 'head_weights')) WITH ORDINALITY u (x, i)
        ORDER BY (i - 1) % cardinality(labels), i) || array_fill(0::float8, ARRAY[7]);
    biases := joinfit.stored_floats(version, 'head_biases');
    rates := joinfit.stored_floats(version, 'label_rates');
    exclusive := settings ->> 'exclusive';
    threshold := settings ->> 'threshold';
END
$$;

-- Each label's probability for a vector.
CREATE FUNCTION joinfit.label_chances(vector real[], w float8[], biases float8[], exclusive boolean)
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

-- The vectors of the vertices that a user names. An id that had a label and no edge has none.
CREATE FUNCTION joinfit.named_vectors(version bigint, vertices text[])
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
                     THEN (joinfit.one_vertex(version, vertex, side, false)).embedding END;
        RETURN NEXT;
    END LOOP;
END
$$;
