
-- Flows

CREATE FUNCTION fanout.create_flow(flow text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_create_flow';

CREATE FUNCTION fanout.drop_flow(flow text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_drop_flow';

CREATE FUNCTION fanout.add_step(
    flow text, step text, statement text, after text[] = '{}', atomic boolean = true,
    retries integer = 0, timeout interval = NULL, run_if text = 'succeeded',
    server name = NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_add_step';

CREATE FUNCTION fanout.drop_step(flow text, step text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_drop_step';

CREATE FUNCTION fanout.start(
    flow text, params jsonb = '{}',
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_start';

CREATE VIEW fanout_store.own_flow WITH (security_barrier) AS
SELECT * FROM fanout_store.flow WHERE pg_has_role(owner::oid, 'USAGE');

CREATE VIEW fanout.flows AS
SELECT f.name COLLATE "default" AS flow, f.owner,
       (SELECT count(*) FROM fanout_store.step s WHERE s.flow = f.id) AS steps
FROM fanout_store.own_flow f;

CREATE VIEW fanout.steps WITH (security_barrier) AS
SELECT f.name COLLATE "default" AS flow, f.owner, s.name COLLATE "default" AS step,
       s.statement, s.after, s.atomic, s.retries, s.timeout, s.run_if, s.server
FROM fanout_store.own_flow f
JOIN fanout_store.step s ON s.flow = f.id;

CREATE VIEW fanout.run_steps WITH (security_barrier) AS
SELECT s.run AS job, s.task, s.name COLLATE "default" AS step,
       s.statement, s.after, s.atomic, s.retries, s.timeout, s.run_if, s.server
FROM fanout_store.step s
WHERE s.run IN (SELECT id FROM fanout_store.own_job);
