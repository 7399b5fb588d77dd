
-- USAGE on the schema fanout is the one privilege that a role needs.

GRANT SELECT ON ALL TABLES IN SCHEMA fanout TO PUBLIC;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA fanout, fanout_store TO PUBLIC;
REVOKE EXECUTE ON FUNCTION fanout_store.create_task_table FROM PUBLIC;
