-- The versions of a model: listing them, going back to one, deleting them and making the next.

-- An option's value as CREATE MODEL writes it. That is JSON, but for the quoting of text.
CREATE FUNCTION joinfit.option_text(value json) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT string_agg(
        CASE WHEN part[1] LIKE '"%'
             THEN '''' || replace(part[1]::json #>> '{}', '''', '''''') || ''''
             ELSE part[1] END, '' ORDER BY place)
    FROM regexp_matches(value::text, $$"(?:[^"\\]|\\.)*"|[^"]+$$, 'g')
         WITH ORDINALITY AS parts (part, place));

-- The statement that trains a version again, however it was trained at first. A checkpoint is a
-- file of that first run.
CREATE FUNCTION joinfit.statement(name text, model_type text, options json, query text)
RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(
    E'CREATE OR REPLACE MODEL %I\nOPTIONS (model_type = %s%s) AS\n%s',
    name,
    joinfit.option_text(to_json(model_type)),
    (SELECT string_agg(format(', %I = %s', key, joinfit.option_text(value)), '' ORDER BY place)
     FROM json_each(options) WITH ORDINALITY AS given (key, value, place)
     WHERE json_typeof(value) <> 'null' AND key <> 'checkpoint'),
    query);

CREATE VIEW joinfit.versions WITH (security_invoker) AS
SELECT m.name, m.owner, v.version, v.version = m.current_version AS is_current, v.model_type,
       v.created_at, v.metrics::jsonb, v.counts::jsonb, v.options::jsonb, v.timings::jsonb,
       v.notices::jsonb, v.query, v.plan, m.shared_with,
       joinfit.statement(m.name, v.model_type, v.options, v.query), v.search_path, v.time_zone
FROM joinfit.model m
JOIN joinfit.model_version v ON v.model_id = m.id;
GRANT SELECT ON joinfit.versions TO PUBLIC;

CREATE OR REPLACE VIEW joinfit.models WITH (security_invoker) AS
SELECT name, owner, version, model_type, created_at, metrics, counts, options, timings, notices,
       query, plan, shared_with, statement
FROM joinfit.versions
WHERE is_current;

-- Makes a version current, by default the one before the current one, and returns its number.
CREATE FUNCTION joinfit.rollback(model text, version integer DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit.own_model(model);
    wanted ALIAS FOR version;
    chosen integer := (
        SELECT max(v.version) FROM joinfit.model_version v
        WHERE v.model_id = own.id
          AND coalesce(v.version = wanted, v.version < own.current_version));
BEGIN
    IF chosen IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('model %L has no version %s',
                             model, coalesce(wanted::text, 'before ' || own.current_version)),
            HINT = 'joinfit.versions lists the versions that are kept.';
    END IF;
    UPDATE joinfit.model SET current_version = chosen WHERE id = own.id;
    RETURN chosen;
END
$$;

-- Deletes all versions but the newest `keep` and the current one, and returns how many went.
CREATE FUNCTION joinfit.prune(model text, keep integer DEFAULT 1) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit.own_model(model);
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

-- DROP MODEL, for a client that has no worker to send it to. True if there was a model.
CREATE FUNCTION joinfit.drop(model text, if_exists boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    other joinfit.model;
    chosen bigint;
BEGIN
    DELETE FROM joinfit.model m WHERE m.name = model AND m.owner = current_user::text;
    IF FOUND OR if_exists THEN
        RETURN FOUND;
    END IF;
    chosen := joinfit.model_id(coalesce(model, ''));
    SELECT * INTO other FROM joinfit.model m WHERE m.id = chosen;
    RAISE insufficient_privilege USING MESSAGE = format(
        'model %L belongs to role %s: give its name alone, as that role (SET ROLE)',
        other.name, other.owner);
END
$$;
