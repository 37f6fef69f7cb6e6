-- The versions of a model: listing them, choosing the current one, and deleting them.

-- Returns an option's value as CREATE MODEL writes it, which is JSON with SQL's quoting of text.
CREATE OR REPLACE FUNCTION joinfit._option_text(value json) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT string_agg(
        CASE WHEN part[1] LIKE '"%'
             THEN '''' || replace(part[1]::json #>> '{}', '''', '''''') || ''''
             ELSE part[1] END, '' ORDER BY place)
    FROM regexp_matches(value::text, $$"(?:[^"\\]|\\.)*"|[^"]+$$, 'g')
         WITH ORDINALITY AS parts (part, place));

-- Returns the CREATE MODEL statement of a version. It leaves out `checkpoint`, which names a file
-- of the first run.
CREATE OR REPLACE FUNCTION joinfit._statement(name text, model_type text, options json, query text)
RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(
    E'CREATE OR REPLACE MODEL %I\nOPTIONS (model_type = %s%s) AS\n%s',
    name,
    joinfit._option_text(to_json(model_type)),
    (SELECT string_agg(format(', %I = %s', key, joinfit._option_text(value)), '' ORDER BY place)
     FROM json_each(options) WITH ORDINALITY AS given (key, value, place)
     WHERE json_typeof(value) <> 'null' AND key <> 'checkpoint'),
    query);

CREATE OR REPLACE VIEW joinfit.stored_version WITH (security_invoker) AS
SELECT v.id, v.model_id, v.version, v.format, v.created_at, v.search_path, v.time_zone, v.model_type,
       coalesce(s.query, '') AS query, coalesce(s.plan, '') AS plan,
       coalesce(s.options, v.options) AS options,
       v.parameters, v.metrics, v.counts, v.notices, v.timings
FROM joinfit.model_version v LEFT JOIN joinfit.model_source s ON s.version_id = v.id;
COMMENT ON VIEW joinfit.stored_version IS
'Internal. Each version as it was stored, as far as this role may read it.';

CREATE OR REPLACE VIEW joinfit.owned_version WITH (security_invoker) AS
SELECT v.id FROM joinfit.model_version v JOIN joinfit.model m ON m.id = v.model_id
WHERE joinfit._acts_as(m.owner);
COMMENT ON VIEW joinfit.owned_version IS
'Internal. The ids of the versions that this role may change.';

CREATE OR REPLACE VIEW joinfit.versions WITH (security_invoker) AS
SELECT m.name, m.owner, v.version, v.version = m.current_version AS is_current, v.model_type,
       v.created_at, v.metrics::jsonb, v.counts::jsonb, v.options::jsonb, v.timings::jsonb,
       v.notices::jsonb, v.query, v.plan, m.shared_with,
       CASE WHEN v.query <> '' THEN joinfit._statement(m.name, v.model_type, v.options, v.query)
       END AS statement,
       v.search_path, v.time_zone, m.shared_whole
FROM joinfit.model m
JOIN joinfit.stored_version v ON v.model_id = m.id;
COMMENT ON VIEW joinfit.versions IS
'Every kept version of the models that you can see, with its metrics, options and statement.';

CREATE OR REPLACE VIEW joinfit.models WITH (security_invoker) AS
SELECT name, owner, version, model_type, created_at, metrics, counts, options, timings, notices,
       query, plan, shared_with, statement
FROM joinfit.versions
WHERE is_current;
COMMENT ON VIEW joinfit.models IS
'The current version of each model that you can see, with its metrics, options and statement.';

CREATE OR REPLACE FUNCTION joinfit.rollback(model text, version integer DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    wanted ALIAS FOR version;
    chosen integer := (
        SELECT max(v.version) FROM joinfit.model_version v
        WHERE v.model_id = own.id AND coalesce(
            v.version = wanted,
            v.version < own.current_version AND v.version <> ALL (own.held_back)));
BEGIN
    IF chosen IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('model %L has no version %s',
                             model, coalesce(wanted::text, 'before ' || own.current_version)),
            HINT = 'joinfit.versions lists the versions that are kept.';
    END IF;
    UPDATE joinfit.model SET current_version = chosen, held_back = array_remove(held_back, chosen)
    WHERE id = own.id;
    RETURN chosen;
END
$$;
COMMENT ON FUNCTION joinfit.rollback IS
'Makes a version of a model current, and returns its number. By default that is the one before '
'the current one, not counting those that retrain held back.';

CREATE OR REPLACE FUNCTION joinfit.prune(model text, keep integer DEFAULT 1) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    deleted integer;
BEGIN
    IF keep IS NULL OR keep < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'keep must be a number of versions';
    END IF;
    DELETE FROM joinfit.model_version
    WHERE version <> own.current_version AND id IN (
        SELECT id FROM joinfit.model_version WHERE model_id = own.id
        ORDER BY version DESC OFFSET keep);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;
COMMENT ON FUNCTION joinfit.prune IS
'Deletes all versions of a model but the newest `keep` and the current one, and returns how '
'many it deleted.';

CREATE OR REPLACE FUNCTION joinfit.drop(model text, if_exists boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    other joinfit.model;
    chosen bigint;
BEGIN
    DELETE FROM joinfit.model m WHERE m.name = model AND m.owner = current_user::text;
    IF FOUND OR if_exists THEN
        RETURN FOUND;
    END IF;
    chosen := joinfit._model_id(coalesce(model, ''));
    SELECT * INTO other FROM joinfit.model m WHERE m.id = chosen;
    RAISE insufficient_privilege USING MESSAGE = format(
        'model %L belongs to role %s: give its name alone, as that role (SET ROLE)',
        other.name, other.owner);
END
$$;
COMMENT ON FUNCTION joinfit.drop IS
'Deletes a model with all its versions, as DROP MODEL does, and returns whether there was one.';

-- Deletes a version's weights, vertices and arrays. Those tables have no foreign key, because
-- checking one for each of their many rows would slow down storing.
CREATE OR REPLACE FUNCTION joinfit._delete_version_parts() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM joinfit.model_weight_block WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_vertex WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_array WHERE version_id = OLD.id;
    RETURN OLD;
END
$$;

CREATE OR REPLACE TRIGGER delete_parts BEFORE DELETE ON joinfit.model_version
FOR EACH ROW EXECUTE FUNCTION joinfit._delete_version_parts();
