
-- Running the chunks of DBMS_PARALLEL_EXECUTE
--
-- A run is a for_each job with a script for each chunk, which marks the chunk
-- ASSIGNED, runs the statement, and marks the chunk PROCESSED.  Unless the
-- statement commits, that is one transaction.  So an attempt that finds ASSIGNED
-- knows that an earlier one has committed some work.
--
-- Plain SQL cannot commit, so its job is atomic and its errors are caught.  A block
-- could not commit if its errors were caught.  Its job retries instead, and the
-- next attempt writes the error into the chunk.

-- Returns whether this attempt is to run the statement.
CREATE FUNCTION fanout_oracle.begin_chunk(task_name text, chunk_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_conflicts CONSTANT integer := 5;
    run CONSTANT fanout_oracle.own_task := fanout_oracle.require_task(task_name);
    chunk fanout_oracle.own_chunk;
    earlier fanout.tasks;
BEGIN
    UPDATE fanout_oracle.own_chunk SET job_name = run.job_name
    WHERE task = task_name AND id = chunk_id AND job_task IS NOT NULL
      AND status IN ('UNASSIGNED', 'ASSIGNED')
    RETURNING * INTO chunk;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- An interruption is no error of the statement's.
    SELECT * INTO earlier FROM fanout.tasks
    WHERE job = run.job AND id = chunk.job_task AND error_code <> 'FO004';
    IF chunk.status = 'UNASSIGNED'
       AND (NOT FOUND
            OR earlier.error_code IN ('40001', '40P01') AND earlier.attempts <= max_conflicts) THEN
        PERFORM fanout_oracle.mark_chunk(task_name, chunk_id, 'ASSIGNED');
        RETURN true;
    END IF;
    PERFORM fanout_oracle.mark_chunk(
        task_name, chunk_id, 'PROCESSED_WITH_ERROR', coalesce(earlier.error_code, 'FO004'),
        coalesce(earlier.error_message, 'the statement was interrupted after it had committed'),
        earlier.error_detail, earlier.error_context);
    RETURN false;
END $$;

-- No SET clause: the statement needs the job's search_path.
CREATE PROCEDURE fanout_oracle.run_plain(task_name text, chunk_id bigint, statement text)
LANGUAGE plpgsql AS $$
DECLARE
    detail pg_catalog.text;
    context pg_catalog.text;
BEGIN
    EXECUTE statement;
    SET CONSTRAINTS ALL IMMEDIATE;
    PERFORM fanout_oracle.mark_chunk(task_name, chunk_id, 'PROCESSED');
EXCEPTION
    WHEN serialization_failure OR deadlock_detected THEN
        RAISE;      -- pg_fanout tries again.
    WHEN OTHERS OR assert_failure THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, context = PG_EXCEPTION_CONTEXT;
        PERFORM fanout_oracle.mark_chunk(task_name, chunk_id, 'PROCESSED_WITH_ERROR',
                                         SQLSTATE, SQLERRM, detail, context);
END $$;

CREATE FUNCTION fanout_oracle.chunk_statement(
    chunk fanout_oracle.own_chunk, template text, aliases text[]) RETURNS text
STABLE RETURN format(template, VARIADIC
    ARRAY[coalesce(chunk.start_id::text, quote_nullable(chunk.start_rowid)),
          coalesce(chunk.end_id::text, quote_nullable(chunk.end_rowid))]
    || ARRAY(SELECT format(chunk.condition, alias) FROM unnest(aliases) alias));

-- The job's keys.  A DO of its own keeps a block's RETURN from skipping the mark.
CREATE FUNCTION fanout_oracle.chunk_scripts(
    task_name text, template text, aliases text[], is_block boolean) RETURNS SETOF text
STABLE BEGIN ATOMIC
    SELECT format('DO %L', format(
        'BEGIN IF fanout_oracle.begin_chunk(%1$L, %2$s) THEN '
        || CASE WHEN is_block
                THEN 'DO %3$L; PERFORM fanout_oracle.mark_chunk(%1$L, %2$s, ''PROCESSED''); '
                ELSE 'CALL fanout_oracle.run_plain(%1$L, %2$s, %3$L); '
           END
        || 'END IF; END',
        task, id, fanout_oracle.chunk_statement(c, template, aliases)))
    FROM fanout_oracle.own_chunk c
    WHERE task = task_name AND job_task IS NOT NULL
    ORDER BY job_task;
END;

-- Records a run, gives it the unassigned chunks, and returns for_each's arguments.
CREATE FUNCTION fanout_oracle.plan_run(
    task_name text, sql_stmt text, language_flag numeric, edition text,
    apply_crossedition_trigger text, fire_apply_trigger boolean, parallel_level numeric,
    job_class text, path name[],
    OUT keys text, OUT atomic boolean, OUT workers integer, OUT job_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    by_rowid CONSTANT boolean := (fanout_oracle.require_task(task_name)).chunk_type = 'ROWID_RANGE';
    statement record;
    chunk record;
BEGIN
    IF sql_stmt IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('task "%s" has no statement to run', task_name);
    ELSIF edition <> '' OR apply_crossedition_trigger <> '' THEN
        RAISE feature_not_supported USING
            MESSAGE = 'PostgreSQL has no editions',
            HINT = 'Pass NULL for edition and apply_crossedition_trigger.';
    ELSIF parallel_level < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'parallel_level must not be negative';
    END IF;
    statement := fanout_oracle.translate(sql_stmt, by_rowid, path);
    keys := format('SELECT fanout_oracle.chunk_scripts(%L, %L, %L, %L)',
                   task_name, statement.template, statement.aliases, statement.is_block);
    atomic := NOT statement.is_block;
    workers := CASE WHEN parallel_level < 1 THEN 1 ELSE parallel_level END;
    job_name := dbms_parallel_execute.generate_task_name();

    UPDATE fanout_oracle.own_task
    SET job_name = job_name, sql_stmt = sql_stmt, language_flag = language_flag,
        fire_apply_trigger = fire_apply_trigger, parallel_level = parallel_level,
        job_class = job_class
    WHERE name = task_name;

    -- Not a join, which without statistics could take quadratic time.
    FOR chunk IN
        SELECT id, row_number() OVER (ORDER BY id) AS number
        FROM fanout_oracle.unassigned_chunk WHERE task = task_name
    LOOP
        UPDATE fanout_oracle.own_chunk SET job_task = chunk.number
        WHERE task = task_name AND id = chunk.id;
    END LOOP;
END $$;

-- run_task raises no error for a chunk, but should not be silent about one.
CREATE PROCEDURE fanout_oracle.report(task_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    outcome record;
BEGIN
    SELECT fanout_oracle.status_of(t) AS status,
           coalesce((SELECT error FROM fanout.jobs WHERE id = t.job),
                    (SELECT format('Chunk %s: %s', id, error_message) FROM fanout_oracle.own_chunk
                     WHERE task = name AND status = 'PROCESSED_WITH_ERROR' ORDER BY id LIMIT 1),
                    'Some chunks have not been processed.') AS reason
    INTO outcome FROM fanout_oracle.own_task t WHERE name = task_name;
    IF outcome.status <> 'FINISHED' THEN
        RAISE WARNING 'task "%" ended as %', task_name, outcome.status USING
            DETAIL = outcome.reason,
            HINT = 'resume_task runs the chunks that are not processed.';
    END IF;
END $$;

-- No SET clause: the job takes the session's settings, and fanout.wait commits.
CREATE PROCEDURE fanout_oracle.run(
    task_name text, sql_stmt text, language_flag numeric, edition text,
    apply_crossedition_trigger text, fire_apply_trigger boolean, parallel_level numeric,
    job_class text)
LANGUAGE plpgsql AS $$
DECLARE
    new_job bigint;
BEGIN
    SELECT fanout.for_each(keys, atomic => atomic, workers => workers,
                           retries => CASE WHEN atomic THEN 0 ELSE 10 END, name => job_name)
    INTO new_job
    FROM fanout_oracle.plan_run(
        task_name, sql_stmt, language_flag, edition, apply_crossedition_trigger,
        fire_apply_trigger, parallel_level, job_class, pg_catalog.current_schemas(true));
    UPDATE fanout_oracle.own_task SET job = new_job WHERE name OPERATOR(pg_catalog.=) task_name;
    CALL fanout.wait(new_job, raise_error => false);
    CALL fanout_oracle.report(task_name);
END $$;

-- The state of a task's job, or NULL if it has none.
CREATE FUNCTION fanout_oracle.job_state(task fanout_oracle.own_task) RETURNS text
STABLE RETURN (SELECT state FROM fanout.jobs WHERE id = task.job);

-- Cancels a task's job, and returns it if chunks may still be running.
CREATE FUNCTION fanout_oracle.cancel_job(task_name text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.require_task(task_name);
    job fanout.jobs;
BEGIN
    SELECT * INTO job FROM fanout.jobs
    WHERE id = task.job AND (state IN ('pending', 'running') OR workers > 0);
    IF FOUND THEN
        PERFORM fanout.cancel(job.id);
    END IF;
    RETURN job.id;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN job.id;      -- It has just ended.
END $$;

-- Running chunks are locked, and stop only once the cancel has committed.  So this
-- has no SET clause.
CREATE PROCEDURE fanout_oracle.halt(task_name text)
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := fanout_oracle.cancel_job(task_name);
BEGIN
    IF job IS NOT NULL THEN
        CALL fanout.wait(job, raise_error => false);
    END IF;
END $$;

-- Locks a halted task, and drops its job.
CREATE PROCEDURE fanout_oracle.forget_job(task_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.lock_task(task_name);
    state CONSTANT text := fanout_oracle.job_state(task);
BEGIN
    IF state IN ('pending', 'running') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('another session has just started task "%s"', task_name);
    ELSIF state IS NOT NULL THEN
        PERFORM fanout.drop_job(task.job, force => true);
    END IF;
END $$;

-- Locks a task, unless it cannot be resumed.  Returns its job if that is at work.
CREATE FUNCTION fanout_oracle.check_resume(task_name text, force boolean) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.lock_task(task_name);

    -- A caller who saw PROCESSING cannot know that the job has not finished since.
    allowed CONSTANT text[] := '{CRASHED,FINISHED_WITH_ERROR}'::text[]
                               || CASE WHEN force THEN '{PROCESSING,FINISHED}'::text[] END;
BEGIN
    CALL fanout_oracle.require_status(task, 'resume', VARIADIC allowed);
    RETURN CASE WHEN fanout_oracle.job_state(task) IN ('pending', 'running') THEN task.job END;
END $$;

CREATE PROCEDURE fanout_oracle.unassign_chunks(task_name text)
BEGIN ATOMIC
    UPDATE fanout_oracle.own_chunk SET job_task = NULL
    WHERE task = task_name AND job_task IS NOT NULL;
    SELECT fanout_oracle.mark_chunk(task, id, 'UNASSIGNED') FROM fanout_oracle.own_chunk
    WHERE task = task_name AND status IN ('ASSIGNED', 'PROCESSED_WITH_ERROR');
END;
