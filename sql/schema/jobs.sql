-- The queue of jobs, as users see it. migrations/tables.py explains the table.

ALTER TABLE joinfit.job ALTER submitter_login SET DEFAULT joinfit._submitter_login();

-- Wakes the workers when a job is queued or cancelled, and records when it ends. Any role can
-- listen, so the notification says only that something changed.
CREATE OR REPLACE FUNCTION joinfit._announce_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.status IN ('queued', 'cancelled') THEN
        NOTIFY joinfit_jobs;
    END IF;
    IF NEW.status NOT IN ('queued', 'running') THEN
        NEW.finished_at := clock_timestamp();
    END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER announce BEFORE INSERT OR UPDATE OF status ON joinfit.job
FOR EACH ROW EXECUTE FUNCTION joinfit._announce_job();

-- Returns why a worker that logs in as a job's owner may not run the job, or NULL if it may.
CREATE OR REPLACE FUNCTION joinfit._refusal(job joinfit.job) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN NOT joinfit._may_become(job.submitter, job.owner)
        THEN format('%I is no longer a member of %I', job.submitter, job.owner)
    WHEN NOT joinfit._may_become(job.submitter_login, job.owner)
        THEN format('%I is no longer a member of %I', job.submitter_login, job.owner)
    WHEN EXISTS (
        SELECT FROM pg_catalog.pg_roles o, pg_catalog.pg_roles s
        WHERE o.rolname = job.owner AND s.rolname = job.submitter AND NOT s.rolsuper
          AND (o.rolsuper OR o.rolbypassrls > s.rolbypassrls))
        THEN format('%I is a superuser or has BYPASSRLS, unlike %I', job.owner, job.submitter)
END;

-- Raises an error unless the current user may submit jobs for a role.
CREATE OR REPLACE FUNCTION joinfit._check_owner(owner text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT joinfit._may_become(current_user, owner) THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            '%I cannot submit a job for %L: name a role that it can SET ROLE to',
            current_user, owner);
    END IF;
END
$$;

-- Raises an error if a statement names a table that the worker cannot see, and the worker would
-- read another table of that name from later on the search path.
CREATE OR REPLACE FUNCTION joinfit._check_names(statement text, owner text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hidden text := (
        SELECT min(format('%s.%I', c.relnamespace::regnamespace, c.relname))
        FROM (SELECT DISTINCT coalesce(part[1], lower(part[2]))::name
              FROM regexp_matches(statement, '"([^"]+)"|(\w+)', 'g') part) words (word)
        JOIN pg_catalog.pg_class c ON c.relname = word AND pg_table_is_visible(c.oid)
        JOIN pg_catalog.pg_class other ON other.relname = word AND other.oid <> c.oid
        JOIN pg_catalog.pg_namespace n ON n.oid = other.relnamespace
        WHERE n.nspname = ANY (current_schemas(false))
          AND (c.relpersistence = 't' OR NOT has_schema_privilege(owner, c.relnamespace, 'USAGE')));
BEGIN
    IF hidden IS NOT NULL THEN
        RAISE ambiguous_alias USING MESSAGE = format(
            'a worker of role %I cannot see %s, and would read another table of that name',
            owner, hidden);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION joinfit.submit(
    statement text,
    owner text DEFAULT NULL,
    idempotent boolean DEFAULT false,
    max_attempts integer DEFAULT 3
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job bigint;
BEGIN
    IF statement IS NULL OR statement !~ '\S' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the job is empty';
    ELSIF octet_length(statement) > 1048576 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a job is at most 1 MB of text';
    ELSIF max_attempts IS NULL OR max_attempts NOT BETWEEN 1 AND 100 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_attempts must be from 1 to 100';
    END IF;
    owner := coalesce(owner, current_user);
    PERFORM joinfit._check_owner(owner), joinfit._check_names(statement, owner);
    INSERT INTO joinfit.job (owner, statement, idempotent, max_attempts, time_zone, search_path)
    VALUES (
        owner,
        regexp_replace(statement, E'\r\n?', E'\n', 'g'),  -- as when a job file is read
        coalesce(idempotent, false), max_attempts, current_setting('TimeZone'),
        -- To a team's worker, $user would be the team.
        replace(replace(current_setting('search_path'), '"$user"', '$user'),
                '$user', quote_ident(current_user)))
    RETURNING id INTO job;
    RETURN job;
END
$$;
COMMENT ON FUNCTION joinfit.submit IS
'Queues CREATE MODEL statements and other SQL for a worker, and returns the id of the job.';

CREATE OR REPLACE FUNCTION joinfit.cancel(job bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM joinfit.job j WHERE j.id = cancel.job) THEN
        RAISE undefined_object USING MESSAGE = 'you have no job ' || coalesce(job::text, 'NULL');
    END IF;
    UPDATE joinfit.job j SET status = 'cancelled'
    WHERE j.id = cancel.job AND j.status IN ('queued', 'running');
    RETURN FOUND;
END
$$;
COMMENT ON FUNCTION joinfit.cancel IS
'Cancels a job. Returns true if that stopped it, and false if it had ended already.';

-- Every role can see these columns of pg_stat_activity, and they never outlive a worker.
CREATE OR REPLACE VIEW joinfit.workers WITH (security_invoker) AS
SELECT usename::text AS role, pid
FROM pg_catalog.pg_stat_activity
WHERE datname = current_database() AND application_name = 'joinfit worker';
COMMENT ON VIEW joinfit.workers IS
'The workers that are connected to this database, with the role whose jobs each one runs.';

CREATE OR REPLACE VIEW joinfit.jobs WITH (security_invoker) AS
SELECT id, status,
       CASE
           WHEN status = 'done' THEN progress
           WHEN status IN ('failed', 'cancelled') THEN NULL
           WHEN status = 'running' THEN CASE
               WHEN lease_ends_at > now() AND worker_pid IN (SELECT pid FROM joinfit.workers)
               THEN progress ELSE 'its worker is gone: waiting for another' END
           WHEN joinfit._refusal(j) IS NOT NULL
               THEN 'no worker may take this job: ' || joinfit._refusal(j)
           WHEN owner IN (SELECT role FROM joinfit.workers) THEN 'waiting for its turn'
           ELSE format(
               'no worker may take this job: run `joinfit worker` logged in as %I', owner)
       END AS progress,
       error, models, owner, submitter, attempts, submitted_at, started_at, finished_at,
       coalesce(finished_at, clock_timestamp()) - started_at AS duration,
       worker, output, statement
FROM joinfit.job j;
COMMENT ON VIEW joinfit.jobs IS
'Your jobs, with the status, progress, output and error of each.';
