-- Training a stored model again.

CREATE OR REPLACE FUNCTION joinfit.retrain(model text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    own joinfit.model := joinfit._own_model(model);
    v joinfit.versions;
    dates text;
    job bigint;
BEGIN
    SELECT * INTO STRICT v FROM joinfit.versions
    WHERE name = own.name AND owner = own.owner AND is_current;
    IF v.statement IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'model %L came without its query: import a file that was exported whole', model);
    END IF;
    SELECT coalesce(parameters ->> 'date_style', current_setting('DateStyle')) INTO dates
    FROM joinfit.model_version WHERE model_id = own.id AND version = own.current_version;
    SELECT j.id INTO job FROM joinfit.job j
    WHERE j.status = 'queued' AND joinfit._refusal(j) IS NULL
      AND (j.owner, j.statement, j.search_path, j.time_zone, j.date_style)
        = (v.owner, v.statement, v.search_path, v.time_zone, dates);
    IF NOT FOUND THEN
        PERFORM joinfit._check_owner(v.owner);
        INSERT INTO joinfit.job (owner, statement, search_path, time_zone, date_style)
        VALUES (v.owner, v.statement, v.search_path, v.time_zone, dates)
        RETURNING id INTO job;
    END IF;
    RETURN job;
END
$$;
COMMENT ON FUNCTION joinfit.retrain IS
'Queues a job that trains a model again on today''s data, and returns the id of the job.';
