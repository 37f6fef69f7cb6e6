-- Who can see a model, and which model a name means.

ALTER TABLE joinfit.model ADD shared_with text[] NOT NULL DEFAULT '{}';
GRANT UPDATE (shared_with) ON joinfit.model TO PUBLIC;

-- Whether the current user has a role's rights. Nobody has those of a role that is gone.
CREATE FUNCTION joinfit.acts_as(role text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN role = current_user::text
    OR coalesce(pg_has_role(to_regrole(quote_ident(role)), 'USAGE'), false);

CREATE FUNCTION joinfit.acts_as_any(roles text[]) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    role text;
BEGIN
    FOREACH role IN ARRAY roles LOOP
        IF role = 'public' OR joinfit.acts_as(role) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

-- A role may see a model that it does not own, so reading and writing each get a policy.
ALTER POLICY owned ON joinfit.model USING (joinfit.acts_as(owner));
CREATE POLICY shared ON joinfit.model FOR SELECT USING (joinfit.acts_as_any(shared_with));

CREATE VIEW joinfit.owned_version WITH (security_invoker) AS
SELECT v.id FROM joinfit.model_version v JOIN joinfit.model m ON m.id = v.model_id
WHERE joinfit.acts_as(m.owner);
GRANT SELECT ON joinfit.owned_version TO PUBLIC;

CREATE POLICY owner_adds ON joinfit.model_version AS RESTRICTIVE FOR INSERT
WITH CHECK (model_id IN (SELECT id FROM joinfit.model WHERE joinfit.acts_as(owner)));
CREATE POLICY owner_deletes ON joinfit.model_version AS RESTRICTIVE FOR DELETE
USING (model_id IN (SELECT id FROM joinfit.model WHERE joinfit.acts_as(owner)));

CREATE POLICY owner_adds ON joinfit.model_weight AS RESTRICTIVE FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
CREATE POLICY owner_deletes ON joinfit.model_weight AS RESTRICTIVE FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

CREATE POLICY owner_adds ON joinfit.model_vertex AS RESTRICTIVE FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
CREATE POLICY owner_deletes ON joinfit.model_vertex AS RESTRICTIVE FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

CREATE POLICY owner_adds ON joinfit.model_array AS RESTRICTIVE FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
CREATE POLICY owner_deletes ON joinfit.model_array AS RESTRICTIVE FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

-- A shared model must not break the listings of those that it is shared with.
-- jsonb prints 1e99999 with every digit, so the size that counts is the printed one.
CREATE FUNCTION joinfit.is_readable(document jsonb, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_typeof(document) = kind AND NOT jsonb_path_exists(document, 'strict $.**{100}')
    AND octet_length(document::text) <= 64 * 1024 * 1024;

ALTER TABLE joinfit.model_version ADD CONSTRAINT documents_are_readable CHECK (
    joinfit.is_readable(options::jsonb, 'object') AND joinfit.is_readable(metrics::jsonb, 'object')
    AND joinfit.is_readable(counts::jsonb, 'object')
    AND joinfit.is_readable(timings::jsonb, 'object')
    AND joinfit.is_readable(notices::jsonb, 'array')
) NOT VALID;

-- The model that a name means: the user's own, else a team's, else one that is shared. So nobody
-- can get in the way of a team's model by sharing another. 'owner.name' tells equals apart.
CREATE FUNCTION joinfit.model_id(model text) RETURNS bigint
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
                     NOT joinfit.acts_as(m.owner), m.name = model)
        FROM joinfit.model m
        WHERE m.name = model OR strpos(model, '.') > 0 AND m.owner || '.' || m.name = model
    ) visible
    WHERE rank = 1;
    IF ids IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('there is no model %L', model),
            HINT = 'joinfit.models lists the models that you can see.';
    ELSIF cardinality(ids) > 1 THEN
        RAISE ambiguous_alias USING
            MESSAGE = format('several roles have a model %L: ask for %s', model, choices);
    END IF;
    RETURN ids[1];
END
$$;

-- The id of a model's current version. Scoring calls this for each row, so the usual case, in
-- which a name has one bearer, is a single look-up.
CREATE FUNCTION joinfit.version_id(model text) RETURNS bigint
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
    chosen := joinfit.model_id(model);
    RETURN (
        SELECT v.id FROM joinfit.model m
        JOIN joinfit.model_version v ON v.model_id = m.id AND v.version = m.current_version
        WHERE m.id = chosen);
END
$$;

-- The model that a name means, if the user may change it. It is locked for the change.
CREATE FUNCTION joinfit.own_model(model text) RETURNS joinfit.model
LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint := joinfit.model_id(model);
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
