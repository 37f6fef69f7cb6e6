-- The queue of jobs, as users see it. The table is explained in migrations/tables.py.

-- Whether one role can SET ROLE to another, and so has every right of it already.
CREATE FUNCTION joinfit.may_become(member text, role text) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(pg_has_role(
    to_regrole(quote_ident(member))::oid, to_regrole(quote_ident(role))::oid,
    CASE WHEN current_setting('server_version_num')::integer >= 160000 THEN 'SET' ELSE 'MEMBER' END
), false);

-- Who stands behind the current user: the session's login, but in a SECURITY DEFINER function.
CREATE FUNCTION joinfit.submitter_login() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN joinfit.may_become(session_user, current_user)
            THEN session_user ELSE current_user END;

CREATE TABLE joinfit.job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key uuid NOT NULL DEFAULT gen_random_uuid(),
    owner text NOT NULL,
    submitter text NOT NULL DEFAULT CURRENT_USER,
    submitter_login text NOT NULL DEFAULT joinfit.submitter_login(),
    statement text NOT NULL,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    date_style text NOT NULL DEFAULT current_setting('DateStyle'),
    idempotent boolean NOT NULL DEFAULT false,
    max_attempts integer NOT NULL DEFAULT 3,
    status text NOT NULL DEFAULT 'queued',
    attempts integer NOT NULL DEFAULT 0,
    statements_done integer NOT NULL DEFAULT 0,
    unrepeatable_line integer,
    models text[] NOT NULL DEFAULT '{}',
    progress text,
    output text NOT NULL DEFAULT '',
    error text,
    submitted_at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz,
    worker text,
    worker_pid integer,
    backend_pid integer,
    lease bytea,
    lease_ends_at timestamptz,
    CHECK (status IN ('queued', 'running', 'done', 'failed', 'cancelled'))
);
CREATE INDEX job_queued ON joinfit.job (owner, id) WHERE status = 'queued';
CREATE INDEX job_leased ON joinfit.job (owner) WHERE lease IS NOT NULL;

-- Users can queue a job, cancel it, and delete it once it has ended. The policies say so again
-- after the grants, which ALTER DEFAULT PRIVILEGES may have widened.
GRANT SELECT, DELETE, UPDATE (status),
      INSERT (owner, statement, search_path, time_zone, date_style, idempotent, max_attempts)
ON joinfit.job TO PUBLIC;
ALTER TABLE joinfit.job ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.job
USING (joinfit.acts_as(owner) OR joinfit.may_become(current_user, owner));
CREATE POLICY submits ON joinfit.job AS RESTRICTIVE FOR INSERT WITH CHECK (
    status = 'queued' AND lease IS NULL AND joinfit.may_become(submitter, owner)
    AND submitter = current_user::text AND submitter_login = joinfit.submitter_login());
CREATE POLICY cancels ON joinfit.job AS RESTRICTIVE FOR UPDATE
USING (status IN ('queued', 'running')) WITH CHECK (status = 'cancelled');
CREATE POLICY clears ON joinfit.job AS RESTRICTIVE FOR DELETE
USING (status NOT IN ('queued', 'running') AND lease IS NULL);

-- Any role can listen, so a notification says only that something changed.
CREATE FUNCTION joinfit.announce_job() RETURNS trigger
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

CREATE TRIGGER announce BEFORE INSERT OR UPDATE OF status ON joinfit.job
FOR EACH ROW EXECUTE FUNCTION joinfit.announce_job();

-- Why a worker that logs in as a job's owner may not run it, or NULL if it may.
CREATE FUNCTION joinfit.refusal(job joinfit.job) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN NOT joinfit.may_become(job.submitter, job.owner)
        THEN format('%I is no longer a member of %I', job.submitter, job.owner)
    WHEN NOT joinfit.may_become(job.submitter_login, job.owner)
        THEN format('%I is no longer a member of %I', job.submitter_login, job.owner)
    WHEN EXISTS (
        SELECT FROM pg_catalog.pg_roles o, pg_catalog.pg_roles s
        WHERE o.rolname = job.owner AND s.rolname = job.submitter AND NOT s.rolsuper
          AND (o.rolsuper OR o.rolbypassrls > s.rolbypassrls))
        THEN format('%I is a superuser or has BYPASSRLS, unlike %I', job.owner, job.submitter)
END;

CREATE FUNCTION joinfit.check_owner(owner text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT joinfit.may_become(current_user, owner) THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            '%I cannot submit a job for %L: name a role that it can SET ROLE to',
            current_user, owner);
    END IF;
END
$$;

-- A table that the worker cannot see would give way, unnoticed, to a namesake later on the path.
CREATE FUNCTION joinfit.check_names(statement text, owner text) RETURNS void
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

CREATE FUNCTION joinfit.submit(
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
    PERFORM joinfit.check_owner(owner), joinfit.check_names(statement, owner);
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

-- True if this stopped the job, and false if it had ended already.
CREATE FUNCTION joinfit.cancel(job bigint) RETURNS boolean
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

-- Every role can see these columns of pg_stat_activity, and they never outlive a worker.
CREATE VIEW joinfit.workers WITH (security_invoker) AS
SELECT usename::text AS role, pid
FROM pg_catalog.pg_stat_activity
WHERE datname = current_database() AND application_name = 'joinfit worker';

CREATE VIEW joinfit.jobs WITH (security_invoker) AS
SELECT id, status,
       CASE
           WHEN status = 'done' THEN progress
           WHEN status IN ('failed', 'cancelled') THEN NULL
           WHEN status = 'running' THEN CASE
               WHEN lease_ends_at > now() AND worker_pid IN (SELECT pid FROM joinfit.workers)
               THEN progress ELSE 'its worker is gone: waiting for another' END
           WHEN joinfit.refusal(j) IS NOT NULL
               THEN 'no worker may take this job: ' || joinfit.refusal(j)
           WHEN owner IN (SELECT role FROM joinfit.workers) THEN 'waiting for its turn'
           ELSE format(
               'no worker may take this job: run `joinfit worker` logged in as %I', owner)
       END AS progress,
       error, models, owner, submitter, attempts, submitted_at, started_at, finished_at,
       coalesce(finished_at, clock_timestamp()) - started_at AS duration,
       worker, output, statement
FROM joinfit.job j;

GRANT SELECT ON joinfit.workers, joinfit.jobs TO PUBLIC;
