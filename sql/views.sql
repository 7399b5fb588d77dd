
-- Watching jobs

CREATE FUNCTION fanout_store.label(args text[])
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_label';

CREATE FUNCTION fanout_store.job_state(state "char", database oid)
RETURNS text STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_job_state';

CREATE FUNCTION fanout_store.progress(
    job bigint, OUT tasks bigint, OUT succeeded bigint, OUT failed bigint, OUT skipped bigint,
    OUT pending bigint, OUT rows bigint, OUT workers integer, OUT eta interval,
    OUT waiting_for text, OUT percent double precision, OUT bytes bigint, OUT total_bytes bigint)
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_progress';

CREATE FUNCTION fanout_store.workers(
    OUT pid integer, OUT job bigint, OUT task bigint, OUT since timestamptz, OUT wait_event text,
    OUT lane integer)
RETURNS SETOF record STABLE ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_workers';

CREATE VIEW fanout_store.own_job WITH (security_barrier) AS
SELECT * FROM fanout_store.job
WHERE state <> 'x' AND pg_has_role(owner::oid, 'USAGE');

-- A member of pg_monitor sees all jobs, but of others' nothing that a user wrote.
CREATE VIEW fanout_store.seen_job WITH (security_barrier) AS
SELECT id, kind, owner, parent, parent_task, state, database, atomic, untidy, server,
       submitted_at, started_at, finished_at, error_code, name,
       CASE WHEN own THEN statement END AS statement,
       CASE WHEN own THEN error_message END AS error,
       jsonb_strip_nulls(jsonb_build_object(
           'workers', workers, 'retries', retries, 'timeout', timeout,
           'deadline', deadline, 'priority', priority,
           'max_failures', max_failures, 'max_task_rate', max_task_rate,
           'max_row_rate', max_row_rate,
           'max_lag', coalesce(max_lag::text, pg_size_pretty(max_lag_size)),
           'pause_when', CASE WHEN own THEN pause_when END)) AS settings
FROM (SELECT *, pg_has_role(owner::oid, 'USAGE') AS own FROM fanout_store.job) j
WHERE state <> 'x' AND (own OR pg_has_role('pg_monitor', 'USAGE'));

CREATE VIEW fanout.jobs AS
SELECT j.id, j.name, split_part(j.kind, '/', 1) AS kind, j.owner, j.parent,
       fanout_store.job_state(j.state, j.database) AS state, j.statement, j.atomic, j.settings,
       p.tasks, p.succeeded, p.failed, p.skipped, p.pending, p.rows, p.workers,
       trunc(p.percent::numeric, 1) AS percent, p.eta, p.waiting_for,
       j.submitted_at, j.started_at, j.finished_at, j.error, j.error_code,
       p.bytes, p.total_bytes, j.server, j.untidy AND j.finished_at IS NOT NULL AS tidying,
       j.parent_task
FROM fanout_store.seen_job j
LEFT JOIN LATERAL fanout_store.progress(j.id) p ON true;

-- Unlike fanout.jobs, this has those that were dropped too.
CREATE VIEW fanout.tidying WITH (security_barrier) AS
SELECT id AS job, owner, server, state = 'x' AS dropped, finished_at AS since
FROM fanout_store.job
WHERE untidy AND finished_at IS NOT NULL
  AND (pg_has_role(owner::oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE'));

CREATE VIEW fanout_store.any_task AS
SELECT t.job, t.id, coalesce(t.label, fanout_store.label(t.args)) AS label,
       CASE WHEN t.state = 'f' THEN 'failed'
            WHEN t.state = 'k' THEN 'skipped'
            WHEN t.state = 'w' THEN 'waiting'
            WHEN w.pid IS NOT NULL THEN 'running'
            ELSE 'pending'
       END AS state,
       coalesce(t.attempts, 0) +
           (w.pid IS NOT NULL AND t.state IS NULL AND t.phase IS NULL)::integer AS attempts,
       CASE WHEN t.state = 'd' THEN t.due END AS next_attempt_at,
       t.rows, coalesce(w.since, t.started_at) AS started_at, t.finished_at,
       t.error_code, t.error_message, t.error_detail, t.error_hint, t.error_context, t.notices,
       w.lane + 1 AS worker
FROM fanout_store.task t
LEFT JOIN fanout_store.workers() w ON (w.job, w.task) = (t.job, t.id)
UNION ALL
SELECT h.job, h.id, coalesce(h.label, fanout_store.label(h.args)), 'succeeded', h.attempts, NULL,
       coalesce(h.rows, 0), h.started_at, h.finished_at, NULL, NULL, NULL, NULL, NULL, h.notices,
       h.lane + 1
FROM fanout_store.history h
WHERE h.id IS NOT NULL;

-- The planner would flatten a UNION ALL right under the barrier.
CREATE VIEW fanout.tasks WITH (security_barrier) AS
SELECT * FROM fanout_store.any_task
WHERE job IN (SELECT id FROM fanout_store.own_job);

CREATE VIEW fanout.workers AS
SELECT pid, job, task, since, wait_event, pg_blocking_pids(pid) AS blocked_by
FROM fanout_store.workers();
