
-- Queues

CREATE FUNCTION fanout.create_queue(
    queue text, statement text, types regtype[], on_success text = NULL, on_error text = NULL,
    order_by integer[] = NULL, unique_by integer[] = NULL, atomic boolean = true,
    callbacks_commit boolean = false, tablespace name = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_create_queue';

-- VARIADIC wants at least one argument.
CREATE FUNCTION fanout.enqueue(queue text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_enqueue';

CREATE FUNCTION fanout.enqueue(queue text, VARIADIC "any")
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_enqueue';

CREATE FUNCTION fanout.enqueue_at(queue text, run_at timestamptz)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_enqueue_at';

CREATE FUNCTION fanout.enqueue_at(queue text, run_at timestamptz, VARIADIC "any")
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_enqueue_at';

CREATE FUNCTION fanout.grant_queue(queue text, role regrole)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_grant_queue';

CREATE FUNCTION fanout.revoke_queue(queue text, role regrole)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_revoke_queue';

CREATE FUNCTION fanout.close(job bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_close';

CREATE VIEW fanout.queues AS
SELECT name, id AS job, owner, fanout_store.job_state(state, database) AS state,
       tasks IS NOT NULL AS closed, statement, coalesce(types, '{}') AS types,
       spec ->> 'on_success' AS on_success, spec ->> 'on_error' AS on_error,
       (spec ->> 'order_by')::integer[] AS order_by, (spec ->> 'unique_by')::integer[] AS unique_by,
       coalesce(spec ? 'callbacks_commit', false) AS callbacks_commit,
       (spec ->> 'tablespace')::name AS tablespace,
       ARRAY(SELECT role FROM fanout_store.grantee g JOIN pg_roles r ON r.oid = role
             WHERE g.job = j.id ORDER BY rolname) AS grantees
FROM fanout_store.own_job j
WHERE kind = 'queue';
