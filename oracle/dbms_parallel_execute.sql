
-- The package DBMS_PARALLEL_EXECUTE
--
-- A procedure without a SET clause reads the caller's tables or may commit.

CREATE SCHEMA dbms_parallel_execute;

-- Oracle's constants, such as dbms_parallel_execute.finished()
DO $$
DECLARE
    statuses text[];
BEGIN
    FOR statuses IN VALUES (fanout_oracle.task_statuses()), (fanout_oracle.chunk_statuses()) LOOP
        FOR i IN array_lower(statuses, 1)..array_upper(statuses, 1) LOOP
            EXECUTE format('CREATE FUNCTION dbms_parallel_execute.%s() RETURNS integer '
                           'IMMUTABLE PARALLEL SAFE RETURN %s', statuses[i], i);
        END LOOP;
    END LOOP;
END $$;

CREATE VIEW dbms_parallel_execute.user_parallel_execute_tasks AS
SELECT name AS task_name, chunk_type, fanout_oracle.status_of(t) AS status,
       table_owner, table_name, number_column, comment AS task_comment, job_name AS job_prefix,
       sql_stmt, language_flag, NULL::text AS edition, NULL::text AS apply_crossedition_trigger,
       upper(fire_apply_trigger::text) AS fire_apply_trigger, parallel_level, job_class
FROM fanout_oracle.own_task t;

-- A running chunk has not committed its mark, but its worker shows.
CREATE VIEW dbms_parallel_execute.user_parallel_execute_chunks AS
SELECT c.id AS chunk_id, c.task AS task_name,
       CASE WHEN w.pid IS NULL THEN c.status ELSE 'ASSIGNED' END AS status,
       c.start_rowid, c.end_rowid, c.start_id, c.end_id,
       CASE WHEN w.pid IS NULL THEN c.job_name ELSE t.job_name END AS job_name,
       coalesce(c.start_ts, w.since) AS start_ts, c.end_ts,
       c.error_code, c.error_message, c.error_detail, c.error_context
FROM fanout_oracle.own_chunk c
LEFT JOIN (fanout.workers w JOIN fanout_oracle.own_task t ON t.job = w.job)
    ON (t.name, w.task) = (c.task, c.job_task) AND c.status = 'UNASSIGNED';

-- Tasks

CREATE FUNCTION dbms_parallel_execute.generate_task_name(prefix text = 'TASK$_') RETURNS text
RETURN concat(prefix, nextval('fanout_oracle.name_number'));

CREATE PROCEDURE dbms_parallel_execute.create_task(task_name text, comment text = NULL)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(length(task_name), 0) NOT BETWEEN 1 AND 128 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a task needs a name of 1 to 128 characters';
    END IF;
    INSERT INTO fanout_oracle.own_task (name, comment) VALUES (task_name, comment)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('task "%s" already exists', task_name);
    END IF;
END $$;

CREATE PROCEDURE dbms_parallel_execute.drop_task(task_name text)
LANGUAGE plpgsql AS $$
BEGIN
    CALL fanout_oracle.halt(task_name);
    CALL fanout_oracle.forget_job(task_name);
    DELETE FROM fanout_oracle.own_task WHERE name OPERATOR(pg_catalog.=) task_name;
END $$;

CREATE FUNCTION dbms_parallel_execute.task_status(task_name text) RETURNS integer
RETURN array_position(fanout_oracle.task_statuses(),
                      fanout_oracle.status_of(fanout_oracle.require_task(task_name)));

-- Making chunks

CREATE PROCEDURE dbms_parallel_execute.create_chunks_by_rowid(
    task_name text, table_owner text, table_name text, by_row boolean, chunk_size numeric)
LANGUAGE plpgsql AS $$
DECLARE
    relation CONSTANT pg_catalog.regclass :=
        fanout_oracle.find_table(table_owner, table_name, pg_catalog.current_schemas(false));
BEGIN
    CALL fanout_oracle.begin_chunking(task_name, 'ROWID_RANGE', relation);
    INSERT INTO fanout_oracle.own_chunk (task, start_rowid, end_rowid, condition)
    SELECT task_name, first_key, last_key, condition
    FROM fanout.ranges(relation::pg_catalog.text, chunk_rows => fanout_oracle.chunk_rows(
        relation, by_row, fanout_oracle.chunk_size(chunk_size)));
    CALL fanout_oracle.end_chunking(task_name);
END $$;

CREATE PROCEDURE dbms_parallel_execute.create_chunks_by_number_col(
    task_name text, table_owner text, table_name text, table_column text, chunk_size numeric)
LANGUAGE plpgsql AS $$
DECLARE
    relation CONSTANT pg_catalog.regclass :=
        fanout_oracle.find_table(table_owner, table_name, pg_catalog.current_schemas(false));
    key CONSTANT pg_catalog.name := fanout_oracle.find_column(relation, table_column);
    size CONSTANT numeric := fanout_oracle.chunk_size(chunk_size);
    low numeric;
    high numeric;
    decimals integer;
BEGIN
    CALL fanout_oracle.begin_chunking(task_name, 'NUMBER_RANGE', relation, key);
    EXECUTE fanout_oracle.extent_query(relation, key) INTO low, high, decimals;
    CALL fanout_oracle.add_number_chunks(task_name, low, high, decimals, size);
    CALL fanout_oracle.end_chunking(task_name);
END $$;

CREATE PROCEDURE dbms_parallel_execute.create_chunks_by_sql(
    task_name text, sql_stmt text, by_rowid boolean)
LANGUAGE plpgsql AS $$
DECLARE
    low numeric;
    high numeric;
BEGIN
    IF by_rowid THEN
        RAISE feature_not_supported USING
            MESSAGE = 'a query cannot return rowids',
            DETAIL = 'A row has no lasting address in PostgreSQL.',
            HINT = 'Return numbers and pass by_rowid => false, or use create_chunks_by_rowid.';
    END IF;
    CALL fanout_oracle.begin_chunking(task_name, 'NUMBER_RANGE');
    FOR low, high IN EXECUTE sql_stmt LOOP
        PERFORM fanout_oracle.add_chunk(task_name, low, high);
    END LOOP;
    CALL fanout_oracle.end_chunking(task_name);
END $$;

CREATE PROCEDURE dbms_parallel_execute.drop_chunks(task_name text)
LANGUAGE plpgsql AS $$
DECLARE
    comment CONSTANT pg_catalog.text := (fanout_oracle.require_task(task_name)).comment;
BEGIN
    CALL dbms_parallel_execute.drop_task(task_name);
    CALL dbms_parallel_execute.create_task(task_name, comment);
END $$;

-- Running chunks

CREATE PROCEDURE dbms_parallel_execute.run_task(
    task_name text, sql_stmt text, language_flag numeric, edition text = NULL,
    apply_crossedition_trigger text = NULL, fire_apply_trigger boolean = true,
    parallel_level numeric = 0, job_class text = 'DEFAULT_JOB_CLASS')
LANGUAGE plpgsql AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.lock_task(task_name);
BEGIN
    IF task.status OPERATOR(pg_catalog.=) 'NO_CHUNKS' THEN
        RETURN;
    END IF;
    CALL fanout_oracle.require_status(task, 'run', 'CHUNKED');
    CALL fanout_oracle.run(task_name, sql_stmt, language_flag, edition, apply_crossedition_trigger,
                           fire_apply_trigger, parallel_level, job_class);
END $$;

CREATE PROCEDURE dbms_parallel_execute.resume_task(
    task_name text, sql_stmt text, language_flag numeric, edition text = NULL,
    apply_crossedition_trigger text = NULL, fire_apply_trigger boolean = true,
    parallel_level numeric = 0, job_class text = 'DEFAULT_JOB_CLASS', force boolean = false)
LANGUAGE plpgsql AS $$
DECLARE
    live_job bigint;
BEGIN
    LOOP
        live_job := fanout_oracle.check_resume(task_name, force);
        EXIT WHEN live_job IS NULL;
        CALL fanout.wait(live_job, raise_error => false);
        IF fanout_oracle.job_state(fanout_oracle.require_task(task_name))
           OPERATOR(pg_catalog.=) ANY ('{cancelled,paused}') THEN
            CALL fanout_oracle.report(task_name);
            RETURN;
        END IF;
    END LOOP;
    CALL fanout_oracle.halt(task_name);
    CALL fanout_oracle.forget_job(task_name);
    CALL fanout_oracle.unassign_chunks(task_name);
    CALL fanout_oracle.run(task_name, sql_stmt, language_flag, edition, apply_crossedition_trigger,
                           fire_apply_trigger, parallel_level, job_class);
END $$;

CREATE PROCEDURE dbms_parallel_execute.resume_task(task_name text, force boolean = false)
LANGUAGE plpgsql AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.require_task(task_name);
BEGIN
    CALL dbms_parallel_execute.resume_task(
        task_name, task.sql_stmt, task.language_flag, NULL, NULL, task.fire_apply_trigger,
        task.parallel_level, task.job_class, force);
END $$;

CREATE PROCEDURE dbms_parallel_execute.stop_task(task_name text)
BEGIN ATOMIC
    SELECT fanout_oracle.cancel_job(task_name);
END;

-- Processing chunks by hand

CREATE PROCEDURE dbms_parallel_execute.get_number_col_chunk(
    task_name text, OUT chunk_id numeric, OUT start_id numeric, OUT end_id numeric,
    OUT any_rows boolean)
BEGIN ATOMIC
    SELECT c.id, c.start_id, c.end_id, c.id IS NOT NULL
    FROM fanout_oracle.take_chunk(task_name, 'NUMBER_RANGE') c;
END;

CREATE PROCEDURE dbms_parallel_execute.get_rowid_chunk(
    task_name text, OUT chunk_id numeric, OUT start_rowid text, OUT end_rowid text,
    OUT any_rows boolean)
BEGIN ATOMIC
    SELECT c.id, c.start_rowid, c.end_rowid, c.id IS NOT NULL
    FROM fanout_oracle.take_chunk(task_name, 'ROWID_RANGE') c;
END;

-- err_num is a number in Oracle, and SQLSTATE in ported code.
CREATE PROCEDURE dbms_parallel_execute.set_chunk_status(
    task_name text, chunk_id numeric, status numeric, err_num anycompatible = NULL::text,
    err_msg text = NULL)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM fanout_oracle.require_task(task_name);
    IF status IS NULL OR status NOT IN (0, 1, 2, 3) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is not a status of a chunk', coalesce(status::text, 'NULL'));
    END IF;
    PERFORM fanout_oracle.mark_chunk_by_hand(
        task_name, chunk_id::bigint, (fanout_oracle.chunk_statuses())[status], err_num::text, err_msg);
END $$;

-- The task keeps the status that the purged chunks gave it.
CREATE PROCEDURE dbms_parallel_execute.purge_processed_chunks(task_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM fanout_oracle.lock_task(task_name);
    WITH purged AS (
        DELETE FROM fanout_oracle.own_chunk WHERE task = task_name AND status ^@ 'PROCESSED'
        RETURNING status)
    UPDATE fanout_oracle.own_task
    SET status = CASE WHEN 'PROCESSED_WITH_ERROR' IN (TABLE purged) THEN 'FINISHED_WITH_ERROR'
                      ELSE 'PROCESSING'
                 END
    WHERE name = task_name AND status <> 'FINISHED_WITH_ERROR' AND EXISTS (TABLE purged);
END $$;

GRANT USAGE ON SCHEMA dbms_parallel_execute TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA dbms_parallel_execute TO PUBLIC;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA dbms_parallel_execute, fanout_oracle TO PUBLIC;
