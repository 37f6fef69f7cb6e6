-- Finding the model that a name means.

-- Returns the id of the model that a name means: the user's own, else a team's, else a shared one.
-- That order keeps a shared model from hiding a team's. 'owner.name' chooses among equals.
CREATE OR REPLACE FUNCTION joinfit._model_id(model text) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    ids bigint[];
    choices text;
BEGIN
    SELECT array_agg(id), string_agg(quote_literal(owner || '.' || name), ' or ' ORDER BY owner)
    INTO ids, choices
    FROM (
        SELECT m.id, m.owner, m.name, rank() OVER (
            ORDER BY (m.owner, m.name) <> (current_user::text, model),
                     NOT joinfit._acts_as(m.owner), m.name = model)
        FROM joinfit.model m
        WHERE m.name = model OR strpos(model, '.') > 0 AND m.owner || '.' || m.name = model
    ) visible
    WHERE rank = 1;
    IF ids IS NULL THEN
        -- CREATE MODEL folds an unquoted name to lower case, but a name in a string is not folded.
        SELECT string_agg(DISTINCT quote_literal(spelling), ' or ') INTO choices
        FROM joinfit.model m, unnest(ARRAY[m.name, m.owner || '.' || m.name]) spelling
        WHERE lower(spelling) = lower(model);
        RAISE undefined_object USING
            MESSAGE = format('there is no model %L', model)
                || coalesce(': did you mean ' || choices || '?', ''),
            HINT = 'joinfit.models lists the models that you can see.';
    ELSIF cardinality(ids) > 1 THEN
        RAISE ambiguous_alias USING
            MESSAGE = format('several roles have a model %L: ask for %s', model, choices);
    END IF;
    RETURN ids[1];
END
$$;

-- Returns the id of a model's current version. Scoring calls this for each row, so the usual case,
-- in which one model has the name, is a single look-up.
CREATE OR REPLACE FUNCTION joinfit._version_id(model text) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT v.id FROM joinfit.model m
        JOIN joinfit.model_version v ON v.model_id = m.id AND v.version = m.current_version
        WHERE m.name = model);
    chosen bigint;
BEGIN
    IF cardinality(ids) = 1 AND strpos(model, '.') = 0 THEN
        RETURN ids[1];
    END IF;
    chosen := joinfit._model_id(model);
    RETURN (
        SELECT v.id FROM joinfit.model m
        JOIN joinfit.model_version v ON v.model_id = m.id AND v.version = m.current_version
        WHERE m.id = chosen);
END
$$;

-- Returns the row of the model that a name means, locked, if the user may change it.
CREATE OR REPLACE FUNCTION joinfit._own_model(model text) RETURNS joinfit.model
LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint := joinfit._model_id(model);
    own joinfit.model;
BEGIN
    SELECT * INTO own FROM joinfit.model m WHERE m.id = chosen FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only its owner can change model %L', model);
    END IF;
    RETURN own;
END
$$;
