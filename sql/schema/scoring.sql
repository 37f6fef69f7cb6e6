-- Scoring table models from any client. Nothing that a model's owner stores is ever run as SQL.

-- Returns a row's scores by any table model, with what is needed to turn them into a prediction.
CREATE OR REPLACE FUNCTION joinfit._score(model text, item anyelement) RETURNS joinfit.scored
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    version bigint := joinfit._version_id(model);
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
    IF m.settings IS NOT NULL THEN
        PERFORM joinfit._check_settings(m.settings);
    END IF;
    f := joinfit._features(item, m.columns, m.kinds, m.lengths, m.numbers);
    RETURN ROW(
        CASE WHEN m.base IS NOT NULL THEN joinfit._forest_scores(m, f.numbers, f.levels)
             ELSE joinfit._polynomial_scores(m, f.numbers, f.levels) END,
        m.link, m.classes, m.positive, m.cut);
END
$$;

-- Returns exp(power), bounded where PostgreSQL would raise an error for overflow or underflow.
CREATE OR REPLACE FUNCTION joinfit._bounded_exp(power float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN exp(least(greatest(power, -700), 700));

-- Returns the number that a binary classifier compares with its threshold.
CREATE OR REPLACE FUNCTION joinfit._evidence(s joinfit.scored) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN cardinality((s).scores) = 1 THEN (s).scores[1]
            WHEN (s).link = 'probability' THEN (s).scores[(s).positive]
            ELSE (s).scores[(s).positive] - (s).scores[3 - (s).positive] END;

-- Returns the position of the highest score. A tie goes to the first.
CREATE OR REPLACE FUNCTION joinfit._argmax(scores float8[]) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN array_position(scores, (SELECT max(score) FROM unnest(scores) score));
END
$$;

-- Returns the probability of each class.
CREATE OR REPLACE FUNCTION joinfit._probabilities(s joinfit.scored) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    chances float8[] := s.scores;
BEGIN
    IF s.link = 'probability' AND cardinality(chances) = 1 THEN
        chances[s.positive] := s.scores[1];
        chances[3 - s.positive] := 1 - s.scores[1];
    ELSIF s.link <> 'probability' AND cardinality(s.classes) = 2 THEN
        chances[s.positive] := 1 / (1 + joinfit._bounded_exp(-joinfit._evidence(s)));
        chances[3 - s.positive] := 1 / (1 + joinfit._bounded_exp(joinfit._evidence(s)));
    ELSIF s.link <> 'probability' THEN
        chances := ARRAY(
            SELECT share / sum(share) OVER () FROM (
                SELECT joinfit._bounded_exp(score - max(score) OVER ()) FROM unnest(s.scores) score
            ) shares (share));
    END IF;
    RETURN chances;
END
$$;

CREATE OR REPLACE FUNCTION joinfit.scores(model text, item anyelement) RETURNS float8[]
LANGUAGE sql STABLE PARALLEL SAFE AS 'SELECT (joinfit._score(model, item)).scores';
COMMENT ON FUNCTION joinfit.scores IS
'Gives a row''s scores before the link function, such as its principal components.';

CREATE OR REPLACE FUNCTION joinfit.predict(model text, item anyelement) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    s joinfit.scored := joinfit._score(model, item);
BEGIN
    IF s.classes IS NOT NULL AND s.positive IS NULL THEN  -- the classes are cluster numbers
        RETURN joinfit._argmax(s.scores);
    ELSIF cardinality(s.classes) = 2 THEN
        RETURN CASE WHEN s.link = 'margin' THEN joinfit._evidence(s)
                    ELSE (joinfit._probabilities(s))[s.positive] END;
    ELSIF cardinality(s.scores) > 1 THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L gives several numbers for a row: call %s', model,
            CASE WHEN s.classes IS NULL THEN 'joinfit.scores'
                 ELSE 'joinfit.predict_class or joinfit.predict_proba' END);
    END IF;
    RETURN CASE WHEN s.link = 'exp' THEN joinfit._bounded_exp(s.scores[1]) ELSE s.scores[1] END;
END
$$;
COMMENT ON FUNCTION joinfit.predict IS
'Predicts a number for a row: joinfit.predict(''model'', t.*). With two classes, it gives the '
'probability of the positive class, or its margin if the model has no probabilities. '
'A clustering gives the number of the row''s cluster.';

CREATE OR REPLACE FUNCTION joinfit.predict_class(model text, item anyelement) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 AS $$
DECLARE
    s joinfit.scored := joinfit._score(model, item);
BEGIN
    IF s.classes IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L is not a classifier', model);
    ELSIF cardinality(s.classes) = 2 AND s.positive IS NOT NULL THEN
        RETURN CASE WHEN joinfit._evidence(s) > s.cut THEN s.classes[s.positive]
                    ELSE s.classes[3 - s.positive] END;
    END IF;
    RETURN s.classes[joinfit._argmax(s.scores)];
END
$$;
COMMENT ON FUNCTION joinfit.predict_class IS
'Predicts the class of a row, as text: joinfit.predict_class(''model'', t.*).';

CREATE OR REPLACE FUNCTION joinfit.predict_proba(model text, item anyelement) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE COST 1000 SET extra_float_digits = 1 AS $$
DECLARE
    s joinfit.scored := joinfit._score(model, item);
BEGIN
    IF s.classes IS NULL OR s.link = 'margin' THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L gives no probabilities', model);
    END IF;
    RETURN (SELECT jsonb_object_agg(class, chance)
            FROM unnest(s.classes, joinfit._probabilities(s)) AS chances (class, chance));
END
$$;
COMMENT ON FUNCTION joinfit.predict_proba IS
'Gives the probability of each class for a row, as a JSON object.';
