-- Training a stored model again.

-- The job repeats the current version's statement, under the settings that it was trained with.
-- While it waits it is not queued twice, so a schedule builds no backlog. engine/retraining/ records
-- what cannot be repeated, keeps the trained columns, and judges the result.
CREATE OR REPLACE FUNCTION joinfit.retrain(model text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    v joinfit.versions;
    dates text;
    inputs json;
    unrepeatable text;
    job bigint;
BEGIN
    SELECT * INTO STRICT v FROM joinfit.versions
    WHERE name = own.name AND owner = own.owner AND is_current;
    IF v.statement IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'model %L came without its query: import a file that was exported whole', model);
    END IF;
    SELECT coalesce(parameters ->> 'date_style', current_setting('DateStyle')),
           parameters -> 'unrepeatable'
    INTO dates, inputs
    FROM joinfit.model_version WHERE model_id = own.id AND version = own.current_version;
    IF inputs IS NOT NULL THEN
        unrepeatable := array_to_string(nullif(ARRAY(SELECT json_array_elements_text(inputs)), '{}'),
                                        ' and ');
    -- The first release recorded no inputs, but its options name any Python code.
    ELSIF v.options ->> 'module' IS NOT NULL
        OR v.options ->> 'loss' NOT IN ('logistic', 'exponential', 'hinge', 'poisson')
        OR v.options ->> 'sampler' NOT IN (
            'skipgram_walk', 'induced_walk', 'p_sampling', 'uniform_edge', 'node2vec') THEN
        unrepeatable := 'Python code';
    END IF;
    IF unrepeatable IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'model %L cannot be retrained, because it was trained with %s, which a worker would not'
            ' have: run the script that trained it again', model, unrepeatable);
    END IF;

    SELECT j.id INTO job FROM joinfit.job j
    WHERE j.status = 'queued' AND j.is_retraining AND joinfit._refusal(j) IS NULL
      AND (j.owner, j.statement, j.search_path, j.time_zone, j.date_style)
        = (v.owner, v.statement, v.search_path, v.time_zone, dates);
    IF NOT FOUND THEN
        PERFORM joinfit._check_owner(v.owner);
        INSERT INTO joinfit.job (owner, statement, search_path, time_zone, date_style, is_retraining)
        VALUES (v.owner, v.statement, v.search_path, v.time_zone, dates, true)
        RETURNING id INTO job;
    END IF;
    RETURN job;
END
$$;
COMMENT ON FUNCTION joinfit.retrain IS
'Queues a job that trains a model again on today''s data, and returns the id of the job. The new '
'version becomes current unless it is much worse.';
