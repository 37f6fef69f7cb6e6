-- Scoring table models from any client.

CREATE FUNCTION joinfit.polynomial_scores(m joinfit.model_scorer, numbers float8[], levels text[])
RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    -- A variable holds an array unpacked. A field would be fetched again for each subscript.
    reals float8[] := m.reals;
    fills float8[] := m.fills;
    targets integer[] := m.targets;
    factors integer[] := m.factors;
    centres float8[] := m.centres;
    categories integer[] := m.term_categories;
    keys text[] COLLATE "C" := m.keys;
    entries integer := cardinality(targets);
    degree integer := cardinality(factors) / greatest(entries, 1);
    x float8[] := '[0:0]={1}';  -- then the numbers; at -i is whether number i is NULL
    sums float8[] := array_fill(0::float8, ARRAY[m.outputs]);
    done integer := 0;
    key text;
    at integer;
    weights float8[];
    product float8;
    total float8 := 0;
BEGIN
    FOR i IN 1 .. m.numbers LOOP
        x[i] := coalesce(numbers[i], fills[i]);
    END LOOP;
    IF 0 > ANY (factors) THEN
        FOR i IN 1 .. m.numbers LOOP
            x[-i] := num_nulls(numbers[i]);
        END LOOP;
    END IF;
    FOR t IN 1 .. cardinality(m.term_ends) LOOP
        key := t;
        FOR c IN 1 .. array_length(categories, 2) LOOP
            key := key || coalesce(levels[categories[t][c]], '');
        END LOOP;
        at := array_position(keys, key);
        weights := CASE WHEN at IS NOT NULL THEN reals[m.starts[at] : m.starts[at + 1] - 1]
                        WHEN m.key_pages > 0 THEN joinfit.paged(m.version_id, t, CASE
                            WHEN categories[t][2] > 0 THEN substr(key, length(t::text) + 1)
                            ELSE levels[categories[t][1]]::json #>> '{}' END) END;
        -- A statement costs more than its arithmetic, so the usual case has a loop of just one.
        IF m.outputs = 1 AND degree <= 2 THEN
            FOR e IN done + 1 .. done + coalesce(cardinality(weights), 0) LOOP
                total := total + weights[e - done] * (x[factors[e]] - centres[e]) * CASE degree
                    WHEN 2 THEN x[factors[e + entries]] - centres[e + entries] ELSE 1 END;
            END LOOP;
            sums[1] := total;
            weights := NULL;
        END IF;
        FOR e IN done + 1 .. done + coalesce(cardinality(weights), 0) LOOP
            product := weights[e - done] * (x[factors[e]] - centres[e]);
            FOR f IN e + entries .. entries * degree BY entries LOOP
                product := product * (x[factors[f]] - centres[f]);
            END LOOP;
            sums[targets[e]] := sums[targets[e]] + product;
        END LOOP;
        done := m.term_ends[t];
    END LOOP;
    IF NOT m.squared THEN
        RETURN sums;
    END IF;
    RETURN ARRAY[sums[1] + (
        SELECT coalesce(sum(s * s), 0) FROM unnest(sums[2:]) s WHERE abs(s) > 1e-150) / 2];
END
$$;

-- engine/scoring/sql/automaton.py explains the states and the bins.
CREATE FUNCTION joinfit.forest_scores(m joinfit.model_scorer, numbers float8[], levels text[])
RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    cuts float8[] := m.cuts;
    roots bigint[] := m.roots;
    firsts integer[] := m.targets;
    radix bigint := m.radix;
    page_states bigint := m.page_states;
    sums float8[] := array_fill(0::float8, ARRAY[m.outputs]);
    bins integer[];  -- each less its feature, which the state that it is added to holds
    key text COLLATE "C";
    state bigint;
    held integer := -1;  -- the page that the next three are of
    bounds float8[];
    targets bigint[];
    leaves float8[];
BEGIN
    FOR i IN 1 .. m.numbers LOOP
        bins[i] := coalesce(
            width_bucket(numbers[i], cuts[m.cut_ends[i] + 1 : m.cut_ends[i + 1]]) + 1, 0) - i;
    END LOOP;
    FOR c IN 1 .. cardinality(levels) LOOP
        key := c || levels[c];
        bins[m.numbers + c] := coalesce(
            m.reals[array_position(m.keys, key)],
            CASE WHEN m.key_pages > 0 THEN (joinfit.paged(m.version_id, c, levels[c]::json #>> '{}'))[1] END,
            0) - m.numbers - c;
    END LOOP;
    FOR tree IN 1 .. cardinality(roots) LOOP
        state := roots[tree];
        LOOP
            IF state / page_states <> held THEN
                held := state / page_states;
                SELECT p.bounds, p.targets, p.reals INTO STRICT bounds, targets, leaves
                FROM joinfit.model_page p WHERE p.version_id = m.version_id AND p.page = held;
            END IF;
            EXIT WHEN state % radix = 0;
            state := targets[width_bucket((state + bins[state % radix])::float8, bounds)];
        END LOOP;
        FOR k IN 1 .. array_length(leaves, 2) LOOP
            sums[firsts[tree] + k] := sums[firsts[tree] + k]
                + leaves[state % page_states / radix + 1][k];
        END LOOP;
    END LOOP;
    RETURN sums;
END
$$;

CREATE TYPE joinfit.scored AS (
    scores float8[], link text, classes text[], positive integer, cut float8
);

CREATE FUNCTION joinfit.score(model text, item anyelement) RETURNS joinfit.scored
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    version bigint := joinfit.version_id(model);
    m joinfit.model_scorer;
    f record;
BEGIN
    SELECT * INTO m FROM joinfit.model_scorer WHERE version_id = version;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L does not score rows', model),
            HINT = 'A graph model has joinfit.embeddings and joinfit.predict_vertices.';
    ELSIF pg_typeof(item) <> 'record'::regtype AND pg_typeof(item)::oid < 10000 THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('a model scores a whole row, not %s', pg_typeof(item)),
            HINT = 'Write joinfit.predict(''model'', t.*), where t is a table or a sub-select.';
    END IF;
    IF m.embeddings IS NOT NULL THEN
        PERFORM joinfit.check_embeddings(m.embeddings);
    END IF;
    f := joinfit.features(item, m.columns, m.kinds, m.lengths, m.numbers);
    RETURN ROW(
        CASE WHEN m.radix IS NULL THEN joinfit.polynomial_scores(m, f.numbers, f.levels)
             ELSE joinfit.forest_scores(m, f.numbers, f.levels) END,
        m.link, m.classes, m.positive, m.cut);
END
$$;

-- exp, where PostgreSQL's would raise an error for an overflow or an underflow.
CREATE FUNCTION joinfit.bounded_exp(power float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN exp(least(greatest(power, -700), 700));

-- Of two classes: what is held against the cut.
CREATE FUNCTION joinfit.evidence(s joinfit.scored) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN cardinality((s).scores) = 1 THEN (s).scores[1]
            WHEN (s).link = 'probability' THEN (s).scores[(s).positive]
            ELSE (s).scores[(s).positive] - (s).scores[3 - (s).positive] END;

CREATE FUNCTION joinfit.probabilities(s joinfit.scored) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    chances float8[] := s.scores;
BEGIN
    IF s.link = 'probability' AND cardinality(chances) = 1 THEN
        chances[s.positive] := s.scores[1];
        chances[3 - s.positive] := 1 - s.scores[1];
    ELSIF s.link <> 'probability' AND cardinality(s.classes) = 2 THEN
        chances[s.positive] := 1 / (1 + joinfit.bounded_exp(-joinfit.evidence(s)));
        chances[3 - s.positive] := 1 / (1 + joinfit.bounded_exp(joinfit.evidence(s)));
    ELSIF s.link <> 'probability' THEN
        chances := ARRAY(
            SELECT share / sum(share) OVER () FROM (
                SELECT joinfit.bounded_exp(score - max(score) OVER ()) FROM unnest(s.scores) score
            ) shares (share));
    END IF;
    RETURN chances;
END
$$;

-- What users call ---------------------------------------------------------------------------------

CREATE FUNCTION joinfit.weights(model text)
RETURNS TABLE (feature text, category text, weight float8, output text)
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    version_of bigint := joinfit.version_id(model);
    names text[];
    ends bigint[];
BEGIN
    SELECT array_agg(name ORDER BY i), array_agg(total ORDER BY i) INTO names, ends
    FROM (SELECT i, run ->> 0, sum((run ->> 1)::bigint) OVER (ORDER BY i)
          FROM joinfit.model_version v,
               json_array_elements(v.parameters -> 'weight_runs') WITH ORDINALITY AS runs (run, i)
          WHERE v.id = version_of AND json_typeof(v.parameters -> 'weight_runs') = 'array'
    ) runs (i, name, total);
    RETURN QUERY
    SELECT w.feature, w.category, w.weight, names[width_bucket(w.position, ends) + 1]
    FROM joinfit.model_weight w WHERE w.version_id = version_of ORDER BY w.position;
    IF NOT FOUND AND EXISTS (SELECT FROM joinfit.model_vertex WHERE version_id = version_of) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('model %L is a graph model, and has no weights', model),
            HINT = 'joinfit.embeddings gives its vectors.';
    END IF;
END
$$;

-- The scores before the link function, such as a row's principal components.
CREATE FUNCTION joinfit.scores(model text, item anyelement) RETURNS float8[]
LANGUAGE sql STABLE PARALLEL SAFE AS 'SELECT (joinfit.score(model, item)).scores';

-- A regression's prediction. Of two classes: the positive one's probability, or else its margin.
CREATE FUNCTION joinfit.predict(model text, item anyelement) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF cardinality(s.classes) = 2 THEN
        RETURN CASE WHEN s.link = 'margin' THEN joinfit.evidence(s)
                    ELSE (joinfit.probabilities(s))[s.positive] END;
    ELSIF cardinality(s.scores) > 1 THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L gives several numbers for a row: call %s', model,
            CASE WHEN s.classes IS NULL THEN 'joinfit.scores'
                 ELSE 'joinfit.predict_class or joinfit.predict_proba' END);
    END IF;
    RETURN CASE WHEN s.link = 'exp' THEN joinfit.bounded_exp(s.scores[1]) ELSE s.scores[1] END;
END
$$;

CREATE FUNCTION joinfit.predict_class(model text, item anyelement) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF s.classes IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L is not a classifier', model);
    ELSIF cardinality(s.classes) = 2 THEN
        RETURN CASE WHEN joinfit.evidence(s) > s.cut THEN s.classes[s.positive]
                    ELSE s.classes[3 - s.positive] END;
    END IF;
    RETURN s.classes[array_position(s.scores, (SELECT max(score) FROM unnest(s.scores) score))];
END
$$;

CREATE FUNCTION joinfit.predict_proba(model text, item anyelement) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 SET extra_float_digits = 1 AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF s.classes IS NULL OR s.link = 'margin' THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L gives no probabilities', model);
    END IF;
    RETURN (SELECT jsonb_object_agg(class, chance)
            FROM unnest(s.classes, joinfit.probabilities(s)) AS chances (class, chance));
END
$$;
