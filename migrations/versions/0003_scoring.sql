-- Scoring table models from any client.

CREATE TYPE joinfit.scored AS (
    scores float8[], link text, classes text[], positive integer, cut float8
);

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
