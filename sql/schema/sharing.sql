-- Sharing models. Every reader gets what scoring needs, and the metrics. The rest is for the owner,
-- and for the roles with which a model is shared whole.

-- Returns whether the current user may read everything about a version.
CREATE OR REPLACE FUNCTION joinfit._reads_whole(version bigint) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM joinfit.model_version v JOIN joinfit.model m ON m.id = v.model_id
        WHERE v.id = $1 AND (joinfit._acts_as(m.owner) OR joinfit._acts_as_any(m.shared_whole)));
END
$$;

-- The next two functions are the allow-list of what every reader gets, in the registry and in a file
-- that is exported for scoring. A new array or text option is withheld until it is added here.

-- Returns whether every reader gets an array. Sums by level, for example, would show the row of a
-- rare level, and a graph's edges are the training rows themselves.
CREATE OR REPLACE FUNCTION joinfit._is_shared_array(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN split_part(name, '.', 1) IN (
    'predictor', 'vertices', 'head_weights', 'head_biases', 'label_rates', 'unlabelled',
    'standard_errors', 'explained_variance', 'explained_variance_ratio', 'loss_curve',
    'held_out_loss_curve', 'penalty_curve', 'pr_curve', 'residual_curve', 'roc_curve');

-- Returns a model's options as every reader gets them. Text may be a query, with keys and data as
-- constants, so it becomes null unless its option is listed.
CREATE OR REPLACE FUNCTION joinfit._shared_options(options json) RETURNS json
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    shared CONSTANT text[] := ARRAY[
        'checkpoint', 'class_weight', 'device', 'eval_from', 'eval_sampler', 'execution', 'label',
        'link', 'loss', 'module', 'negatives', 'optimizer', 'positive_class', 'preset',
        'sample_weight', 'sampler', 'schedule', 'split_column', 'start', 'task', 'train_on',
        'unigram', 'warm_start', 'weight'];
BEGIN
    IF json_typeof(options) <> 'object' THEN
        RETURN options;
    END IF;
    RETURN (
        SELECT coalesce(json_object_agg(
            key, CASE WHEN json_typeof(value) <> 'string' OR key = ANY (shared) THEN value END), '{}')
        FROM json_each(options));
END
$$;

-- Moves a new version's query, plan and options to model_source. They may hold keys and data as
-- constants, and row security can hide only whole rows.
CREATE OR REPLACE FUNCTION joinfit._move_source() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO joinfit.model_source VALUES (NEW.id, NEW.query, NEW.plan, NEW.options);
    NEW.query := '';
    NEW.plan := '';
    NEW.options := joinfit._shared_options(NEW.options);
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER move_source BEFORE INSERT ON joinfit.model_version FOR EACH ROW
WHEN (NEW.query || NEW.plan <> '' AND NEW.options IS NOT NULL)
EXECUTE FUNCTION joinfit._move_source();

-- Returns whether a document is of the given JSON type, and small enough not to break a reader's
-- listings. jsonb prints 1e99999 with every digit, so the size that counts is the printed one.
CREATE OR REPLACE FUNCTION joinfit._is_readable(document jsonb, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_typeof(document) = kind AND NOT jsonb_path_exists(document, 'strict $.**{100}')
    AND octet_length(document::text) <= 64 * 1024 * 1024;

ALTER TABLE joinfit.model_version DROP CONSTRAINT IF EXISTS documents_are_readable,
ADD CONSTRAINT documents_are_readable CHECK (
    joinfit._is_readable(options::jsonb, 'object')
    AND joinfit._is_readable(metrics::jsonb, 'object')
    AND joinfit._is_readable(counts::jsonb, 'object')
    AND joinfit._is_readable(timings::jsonb, 'object')
    AND joinfit._is_readable(notices::jsonb, 'array')
) NOT VALID;

CREATE OR REPLACE FUNCTION joinfit.share(model text, role text, whole boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    reader text := CASE role WHEN 'PUBLIC' THEN 'public' ELSE role END;
BEGIN
    IF reader IS DISTINCT FROM 'public' AND to_regrole(quote_ident(reader)) IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('there is no role %L', role);
    END IF;
    UPDATE joinfit.model
    SET shared_with = array_remove(shared_with, reader) || reader,
        shared_whole = array_remove(shared_whole, reader) || CASE WHEN whole THEN ARRAY[reader] END
    WHERE id = own.id;
END
$$;
COMMENT ON FUNCTION joinfit.share IS
'Lets a role, or ''public'', use a model. With whole => true it also gets the query, the plan '
'and what the model keeps of its training rows.';

CREATE OR REPLACE FUNCTION joinfit.unshare(model text, role text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    reader text := CASE role WHEN 'PUBLIC' THEN 'public' ELSE role END;
BEGIN
    IF array_position(own.shared_with, reader) IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('model %L is not shared with %L', model, role),
            DETAIL = format('It is shared with: %s.', coalesce(
                nullif(array_to_string(own.shared_with, ', '), ''), 'nobody'));
    END IF;
    UPDATE joinfit.model
    SET shared_with = array_remove(shared_with, reader),
        shared_whole = array_remove(shared_whole, reader)
    WHERE id = own.id;
END
$$;
COMMENT ON FUNCTION joinfit.unshare IS
'Stops sharing a model with a role. It is an error if the model was not shared with that role.';
