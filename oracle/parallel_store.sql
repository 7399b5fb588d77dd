
-- The tasks and chunks of DBMS_PARALLEL_EXECUTE
--
-- Here a "task" is Oracle's.  Each run of it is a pg_fanout job.

-- Oracle numbers these from 1.
CREATE FUNCTION fanout_oracle.task_statuses() RETURNS text[]
IMMUTABLE RETURN ARRAY['CREATED', 'CHUNKING', 'CHUNKING_FAILED', 'NO_CHUNKS', 'CHUNKED',
                       'PROCESSING', 'FINISHED', 'FINISHED_WITH_ERROR', 'CRASHED'];

CREATE FUNCTION fanout_oracle.chunk_statuses() RETURNS text[]
IMMUTABLE RETURN '[0:3]={UNASSIGNED,ASSIGNED,PROCESSED,PROCESSED_WITH_ERROR}'::text[];

CREATE FUNCTION fanout_oracle.caller() RETURNS regrole
STABLE RETURN quote_ident(current_user)::regrole;

CREATE SEQUENCE fanout_oracle.name_number;
CREATE SEQUENCE fanout_oracle.chunk_number;

-- A task's name has a collation of its own, so that its indexes serve whichever
-- collation a function's arguments happen to have.
CREATE TABLE fanout_oracle.task (
    owner regrole DEFAULT fanout_oracle.caller(),
    name text COLLATE "C",
    comment text,
    status text NOT NULL DEFAULT 'CREATED',     -- as far as chunks and job do not tell
    chunk_type text NOT NULL DEFAULT 'UNDELARED',   -- as Oracle spells it
    table_owner text,
    table_name text,
    number_column text,

    -- The latest run
    job bigint,
    job_name text,
    sql_stmt text,
    language_flag numeric,
    fire_apply_trigger boolean,
    parallel_level numeric,
    job_class text,
    PRIMARY KEY (owner, name)
);

CREATE TABLE fanout_oracle.chunk (
    owner regrole DEFAULT fanout_oracle.caller(),
    task text COLLATE "C",
    id bigint DEFAULT nextval('fanout_oracle.chunk_number'),
    start_id numeric,
    end_id numeric,
    start_rowid text,
    end_rowid text,
    condition text,                             -- as fanout.ranges gave it
    status text NOT NULL DEFAULT 'UNASSIGNED',
    job_task bigint,                            -- its id in fanout.tasks, if the job has it
    job_name text,
    start_ts timestamptz,
    end_ts timestamptz,
    error_code text,
    error_message text,
    error_detail text,
    error_context text,
    PRIMARY KEY (owner, task, id),
    FOREIGN KEY (owner, task) REFERENCES fanout_oracle.task ON DELETE CASCADE
);

CREATE INDEX chunk_unassigned ON fanout_oracle.chunk (owner, task, id) WHERE status = 'UNASSIGNED';

SELECT pg_extension_config_dump('fanout_oracle.name_number', '');
SELECT pg_extension_config_dump('fanout_oracle.chunk_number', '');

-- Elsewhere, the number of a role that was dropped may be another's.
SELECT pg_extension_config_dump('fanout_oracle.task', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('fanout_oracle.chunk', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');

-- Roles read and write through these views.  Row security would do the same,
-- but would make pg_dump fail for pg_read_all_data.
CREATE VIEW fanout_oracle.own_task WITH (security_barrier) AS
SELECT * FROM fanout_oracle.task WHERE owner = (SELECT fanout_oracle.caller());

CREATE VIEW fanout_oracle.own_chunk WITH (security_barrier) AS
SELECT * FROM fanout_oracle.chunk WHERE owner = (SELECT fanout_oracle.caller());

-- Sorting above the barrier would read, and lock, all of a task's chunks.
CREATE VIEW fanout_oracle.unassigned_chunk WITH (security_barrier) AS
SELECT task, id FROM fanout_oracle.chunk
WHERE owner = (SELECT fanout_oracle.caller()) AND status = 'UNASSIGNED'
ORDER BY task, id;

-- Whoever can write a task can have its owner run SQL.  Unlike a view's check
-- option, this holds back pg_write_all_data too.
CREATE FUNCTION fanout_oracle.refuse_others() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF fanout_oracle.caller() <> ANY (ARRAY[OLD.owner, NEW.owner]) THEN
        IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('permission denied for another role''s %s', TG_TABLE_NAME);
        END IF;
    END IF;
    RETURN coalesce(NEW, OLD);
END $$;

CREATE TRIGGER refuse_others BEFORE INSERT OR UPDATE OR DELETE ON fanout_oracle.task
    FOR EACH ROW EXECUTE FUNCTION fanout_oracle.refuse_others();
CREATE TRIGGER refuse_others BEFORE INSERT OR UPDATE OR DELETE ON fanout_oracle.chunk
    FOR EACH ROW EXECUTE FUNCTION fanout_oracle.refuse_others();

GRANT SELECT, INSERT, UPDATE, DELETE ON fanout_oracle.own_task, fanout_oracle.own_chunk TO PUBLIC;
GRANT SELECT, UPDATE ON fanout_oracle.unassigned_chunk TO PUBLIC;
GRANT USAGE ON fanout_oracle.name_number, fanout_oracle.chunk_number TO PUBLIC;

CREATE FUNCTION fanout_oracle.require_task(task_name text) RETURNS fanout_oracle.own_task
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    task fanout_oracle.own_task;
BEGIN
    SELECT * INTO task FROM fanout_oracle.own_task WHERE name = task_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('task "%s" does not exist', task_name);
    END IF;
    RETURN task;
END $$;

CREATE FUNCTION fanout_oracle.lock_task(task_name text) RETURNS fanout_oracle.own_task
BEGIN ATOMIC
    SELECT FROM fanout_oracle.own_task WHERE name = task_name FOR NO KEY UPDATE;
    SELECT fanout_oracle.require_task(task_name);
END;

-- Worked out when asked for, so that no worker writes the task's row, and no
-- crash leaves it behind the chunks.
CREATE FUNCTION fanout_oracle.status_of(t fanout_oracle.own_task) RETURNS text
STABLE RETURN (
    SELECT CASE
        WHEN t.status IN ('CREATED', 'NO_CHUNKS') THEN t.status
        WHEN job.state IN ('pending', 'running') THEN 'PROCESSING'
        WHEN job.state = 'failed' OR t.job IS NOT NULL AND chunks.unfinished THEN 'CRASHED'
        WHEN t.status = 'CHUNKED' AND chunks.untouched THEN 'CHUNKED'
        WHEN chunks.unfinished THEN 'PROCESSING'
        WHEN t.status = 'FINISHED_WITH_ERROR' OR chunks.failed THEN 'FINISHED_WITH_ERROR'
        ELSE 'FINISHED'
    END
    FROM (SELECT bool_and(status = 'UNASSIGNED') AS untouched,
                 bool_or(status IN ('UNASSIGNED', 'ASSIGNED')) AS unfinished,
                 bool_or(status = 'PROCESSED_WITH_ERROR') AS failed
          FROM fanout_oracle.own_chunk WHERE task = t.name) chunks
    LEFT JOIN fanout.jobs job ON job.id = t.job);

CREATE PROCEDURE fanout_oracle.require_status(
    task fanout_oracle.own_task, action text, VARIADIC allowed text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status CONSTANT text := fanout_oracle.status_of(task);
BEGIN
    IF status <> ALL (allowed) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot %s task "%s", whose status is %s', action, task.name, status),
            DETAIL = format('It must be %s.', array_to_string(allowed, ' or '));
    END IF;
END $$;

CREATE FUNCTION fanout_oracle.mark_chunk(
    task_name text, chunk_id bigint, new_status text, code text = NULL, message text = NULL,
    detail text = NULL, context text = NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE fanout_oracle.own_chunk
    SET status = new_status,
        start_ts = CASE new_status WHEN 'UNASSIGNED' THEN NULL
                                   WHEN 'ASSIGNED' THEN clock_timestamp()
                                   ELSE coalesce(start_ts, clock_timestamp())
                   END,
        end_ts = CASE WHEN new_status ^@ 'PROCESSED' THEN clock_timestamp() END,
        error_code = code, error_message = message, error_detail = nullif(detail, ''),
        error_context = context
    WHERE task = task_name AND id = chunk_id;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('task "%s" has no chunk %s', task_name, chunk_id);
    END IF;
END $$;

-- For a caller other than the job, which then leaves the chunk alone.
CREATE FUNCTION fanout_oracle.mark_chunk_by_hand(
    task_name text, chunk_id bigint, new_status text, code text = NULL, message text = NULL)
RETURNS void
BEGIN ATOMIC
    UPDATE fanout_oracle.own_chunk SET job_task = NULL
    WHERE task = task_name AND id = chunk_id AND job_task IS NOT NULL;
    SELECT fanout_oracle.mark_chunk(task_name, chunk_id, new_status, code, message);
END;

-- Assigns the first chunk that nobody has, and returns it, or NULLs.
CREATE FUNCTION fanout_oracle.take_chunk(task_name text, chunk_type text)
RETURNS fanout_oracle.own_chunk LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    actual CONSTANT text := (fanout_oracle.require_task(task_name)).chunk_type;
    chunk fanout_oracle.own_chunk;
BEGIN
    IF actual <> chunk_type THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('task "%s" has no chunks of type %s', task_name, chunk_type);
    END IF;
    SELECT * INTO chunk FROM fanout_oracle.own_chunk
    WHERE task = task_name AND id = (SELECT id FROM fanout_oracle.unassigned_chunk
                                     WHERE task = task_name LIMIT 1 FOR UPDATE SKIP LOCKED);
    IF FOUND THEN
        PERFORM fanout_oracle.mark_chunk_by_hand(task_name, chunk.id, 'ASSIGNED');
    END IF;
    RETURN chunk;
END $$;
