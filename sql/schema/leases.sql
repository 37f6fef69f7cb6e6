-- The queue of jobs, as workers see it.
--
-- A job's statements run as the same role as its worker, so the role is no proof of being the
-- worker. The proof is a token that the worker draws for each attempt, and of which the table keeps
-- only the hash. These functions have their owner's rights, and run none of a job's text.

-- Ends an attempt that did not finish its job, and returns the job's new status. Only the functions
-- below can call this.
CREATE OR REPLACE FUNCTION joinfit._end_attempt(job joinfit.job, outcome text, reason text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdict text := 'failed';
BEGIN
    UPDATE joinfit.job j
    SET lease = NULL, lease_ends_at = NULL, worker_pid = NULL, backend_pid = NULL
    WHERE j.id = job.id;
    IF job.status <> 'running' THEN
        RETURN job.status;
    ELSIF outcome = 'failed' THEN
        NULL;
    ELSIF job.unrepeatable_line IS NOT NULL THEN
        reason := format(
            '%s. The job was not retried, as the SQL on line %s may have changed data:'
            ' if it can safely run twice, submit it with idempotent => true',
            reason, job.unrepeatable_line);
    ELSIF outcome = 'lost' AND job.attempts >= job.max_attempts THEN
        reason := format('%s. That was attempt %s of %s', reason, job.attempts, job.max_attempts);
    ELSE
        verdict := 'queued';
    END IF;
    UPDATE joinfit.job j
    SET status = verdict, error = reason,
        attempts = j.attempts - (verdict = 'queued' AND outcome = 'returned')::integer,
        started_at = CASE WHEN verdict = 'failed' THEN j.started_at END,
        due_at = now() + (j.attempts - 1) * (outcome = 'lost')::integer * interval '1 s'
    WHERE j.id = job.id;
    RETURN verdict;
END
$$;

-- Takes back the jobs of this login's dead workers, and then leases its oldest waiting job.
CREATE OR REPLACE FUNCTION joinfit._claim_job(token bytea, worker_name text, term interval)
RETURNS SETOF joinfit.job
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job joinfit.job;
BEGIN
    IF EXISTS (
        SELECT FROM joinfit.job j
        WHERE j.lease IS NOT NULL AND j.backend_pid = pg_backend_pid()
          AND j.started_at > pg_postmaster_start_time()
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'a job cannot act as a worker';
    END IF;
    -- SET ROLE can be undone by a query, so only the role that logged in counts.
    IF NOT EXISTS (
        SELECT FROM joinfit.workers w WHERE w.pid = pg_backend_pid() AND w.role = session_user
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only `joinfit worker` takes jobs';
    END IF;

    FOR job IN
        SELECT * FROM joinfit.job j
        WHERE j.owner = session_user::text AND j.lease IS NOT NULL AND j.started_at < now()
          AND (j.lease_ends_at < now() OR j.worker_pid NOT IN (SELECT pid FROM joinfit.workers))
        FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM joinfit._end_attempt(job, 'lost', 'its worker died, or lost touch with the server');
    END LOOP;

    RETURN QUERY
    UPDATE joinfit.job claimed
    SET status = 'running', attempts = attempts + 1, started_at = clock_timestamp(),
        progress = 'starting', worker = worker_name, worker_pid = pg_backend_pid(),
        lease = sha256(token), lease_ends_at = clock_timestamp() + term
    WHERE claimed.id = (
        SELECT j.id FROM joinfit.job j
        WHERE j.owner = session_user::text AND j.status = 'queued' AND j.due_at <= clock_timestamp()
          AND joinfit._refusal(j) IS NULL
        ORDER BY j.id LIMIT 1
        FOR UPDATE SKIP LOCKED)
    RETURNING claimed.*;
END
$$;

-- Extends a lease. Returns the job's status, or NULL if the lease has gone to another worker.
CREATE OR REPLACE FUNCTION joinfit._renew_job(job_id bigint, token bytea, term interval, doing text)
RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE joinfit.job SET lease_ends_at = clock_timestamp() + term, progress = doing
    WHERE id = (
        SELECT id FROM joinfit.job
        WHERE id = job_id AND lease = sha256(token) AND status = 'running'
        FOR UPDATE SKIP LOCKED);
    SELECT status FROM joinfit.job WHERE id = job_id AND lease = sha256(token);
$$;

-- Records a job's progress, on the job's own connection. It fails unless the job still belongs to
-- this attempt, which undoes whatever the attempt did in the same transaction. A `failure` ends the
-- job as failed, but keeps that transaction's work.
CREATE OR REPLACE FUNCTION joinfit._advance_job(
    job_id bigint,
    token bytea,
    done integer DEFAULT NULL,
    finished boolean DEFAULT false,
    model text DEFAULT NULL,
    more_output text DEFAULT '',
    unrepeatable integer DEFAULT NULL,
    failure text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE joinfit.job
    SET backend_pid = pg_backend_pid(),
        statements_done = coalesce(done, statements_done),
        status = CASE WHEN failure IS NOT NULL THEN 'failed' WHEN finished THEN 'done' ELSE status END,
        progress = CASE WHEN finished THEN 'finished' ELSE progress END,
        error = coalesce(failure, CASE WHEN NOT finished THEN error END),
        models = array_remove(models || model, NULL),
        output = output || more_output,
        unrepeatable_line = coalesce(unrepeatable_line, unrepeatable)
    WHERE id = job_id AND lease = sha256(token) AND status = 'running';
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('job %s was cancelled, or has gone to another worker', job_id);
    END IF;
END
$$;

-- Gives up a lease. The outcome is 'failed', 'lost' (try again), or 'returned' (try again, and do
-- not count this attempt). Returns the job's status, or NULL if the lease has gone.
CREATE OR REPLACE FUNCTION joinfit._release_job(
    job_id bigint, token bytea, outcome text, reason text, more_output text
) RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE joinfit.job
    SET output = output || CASE status WHEN 'running' THEN more_output ELSE '' END
    WHERE id = job_id AND lease = sha256(token);
    SELECT joinfit._end_attempt(j, outcome, reason) FROM joinfit.job j
    WHERE id = job_id AND lease = sha256(token);
$$;
