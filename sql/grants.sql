
-- USAGE on the schema fanout is the one privilege that a role needs.
-- That of pg_monitor is for the views alone: see engine_require_writable.

GRANT USAGE ON SCHEMA fanout TO pg_monitor;
GRANT SELECT ON ALL TABLES IN SCHEMA fanout TO PUBLIC;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA fanout, fanout_store TO PUBLIC;
REVOKE EXECUTE ON FUNCTION fanout_store.create_task_table FROM PUBLIC;
