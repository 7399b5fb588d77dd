
-- The package XPP
--
-- Its queue is a pg_fanout queue with one argument, and is paused while it is
-- not open.  That queue and the type's comment hold all there is to remember.

CREATE SCHEMA xpp;

-- A queue whose type was dropped by hand stays here, so that it can be destroyed.
CREATE VIEW xpp.queues AS
SELECT q.name, q.job, q.owner, q.state IN ('pending', 'running') AS is_open,
       t.oid::regtype AS type, obj_description(t.oid, 'pg_type') AS comments,
       q.tablespace, q.grantees
FROM fanout.queues q
LEFT JOIN pg_type t ON t.oid = q.types[1]::oid
WHERE q.callbacks_commit AND cardinality(q.types) = 1
  AND (t.oid IS NULL OR t.typname = fanout_oracle.type_name(q.name));

-- As in Oracle, case does not matter.  The planner inlines this.
CREATE FUNCTION fanout_oracle.queue_name(given text) RETURNS text
IMMUTABLE RETURN lower(given COLLATE "C");

-- The caller's own queue of that name, or NULL.
CREATE FUNCTION fanout_oracle.find_queue(given text) RETURNS xpp.queues
STABLE RETURN (SELECT q FROM xpp.queues q
               WHERE name = fanout_oracle.queue_name(given)
                 AND pg_get_userbyid(owner) = current_user
               ORDER BY job DESC LIMIT 1);

CREATE FUNCTION fanout_oracle.require_queue(given text) RETURNS xpp.queues
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queue CONSTANT xpp.queues := fanout_oracle.find_queue(given);
BEGIN
    IF queue.job IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('queue "%s" does not exist', given),
            HINT = 'Only the role that called xpp.event_initiate can manage a queue.';
    END IF;
    RETURN queue;
END $$;

CREATE FUNCTION fanout_oracle.new_queue_name(given text) RETURNS text
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type CONSTANT text := fanout_oracle.type_name(given);
BEGIN
    IF coalesce(given, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a queue needs a name';
    ELSIF type::name::text <> type THEN
        RAISE name_too_long USING
            MESSAGE = format('queue name "%s" is too long', given),
            DETAIL = format('Its type would be named "%s".', type);
    ELSIF (fanout_oracle.find_queue(given)).job IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('queue "%s" already exists', given),
            HINT = 'xpp.event_destroy removes it.';
    END IF;
    RETURN fanout_oracle.queue_name(given);
END $$;

-- No SET clause: the queue takes the session's settings for its requests.
CREATE PROCEDURE xpp.event_initiate(
    p_queue_name text, p_queue_type_body text, p_storage_clause text, p_queue_comments text,
    p_user_to_grant text = NULL, INOUT p_type_name text = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    -- If fanout.resume gets ahead of event_open, requests fail and so are kept.
    unopened CONSTANT pg_catalog.text :=
        $sql$DO 'BEGIN RAISE ''xpp.event_open has not been called''; END'$sql$;
    queue CONSTANT pg_catalog.text := fanout_oracle.new_queue_name(p_queue_name);
    type CONSTANT pg_catalog.regtype := fanout_oracle.settle_type(
        fanout_oracle.draft_type(p_queue_type_body), queue, p_queue_comments);
BEGIN
    PERFORM fanout.pause(fanout.create_queue(
        queue, unopened, ARRAY[type], callbacks_commit => true,
        tablespace => fanout_oracle.tablespace(p_storage_clause)));
    PERFORM fanout.grant_queue(queue, role) FROM fanout_oracle.roles(p_user_to_grant) role;
    p_type_name := (pg_catalog.pg_identify_object(
        'pg_catalog.pg_type'::pg_catalog.regclass, type, 0)).identity;
END $$;

CREATE PROCEDURE xpp.event_open(
    p_queue_name text, p_number_of_executors integer, p_procedure_to_run text,
    p_procedure_on_success text = NULL, p_procedure_on_error text = NULL,
    p_param_on_error_input integer = 1)
LANGUAGE plpgsql AS $$
DECLARE
    queue CONSTANT xpp.queues := fanout_oracle.require_queue(p_queue_name);
    path CONSTANT pg_catalog.name[] := pg_catalog.current_schemas(false);
    run CONSTANT pg_catalog.text := fanout_oracle.call_of(p_procedure_to_run, path, queue.type, 1);
    error_arguments CONSTANT integer :=
        CASE WHEN p_param_on_error_input OPERATOR(pg_catalog.=) 2 THEN 3
             WHEN p_param_on_error_input OPERATOR(pg_catalog.=) 3 THEN 4
             ELSE 1
        END;
BEGIN
    IF run IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a queue needs a procedure to run';
    END IF;
    PERFORM fanout.configure(queue.job, 'workers', p_number_of_executors::pg_catalog.text);
    PERFORM fanout.configure(queue.job, 'statement', run);
    PERFORM fanout.configure(queue.job, 'on_success',
        fanout_oracle.call_of(p_procedure_on_success, path, queue.type, 1));
    PERFORM fanout.configure(queue.job, 'on_error',
        fanout_oracle.call_of(p_procedure_on_error, path, queue.type, error_arguments));
    IF NOT queue.is_open THEN
        PERFORM fanout.resume(queue.job);
    END IF;
END $$;

-- These two are the hot path.  PL/pgSQL evaluates an assignment without starting
-- the executor, which PERFORM would.
CREATE PROCEDURE xpp.event_process(p_queue_name text, p_record anyelement)
LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    id := fanout.enqueue(fanout_oracle.queue_name(p_queue_name), p_record);
END $$;

CREATE PROCEDURE xpp.event_process(p_queue_name text, p_record anyelement, INOUT p_message_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
    p_message_id := fanout.enqueue(fanout_oracle.queue_name(p_queue_name), p_record);
END $$;

-- No SET clause, which would keep fanout.wait from committing.
CREATE PROCEDURE xpp.event_wait_processing_end(p_queue_name text)
LANGUAGE plpgsql AS $$
DECLARE
    queue CONSTANT xpp.queues := fanout_oracle.require_queue(p_queue_name);
BEGIN
    IF queue.is_open THEN
        CALL fanout.wait(queue.job);
    ELSIF EXISTS (SELECT FROM fanout.jobs
                  WHERE id OPERATOR(pg_catalog.=) queue.job
                    AND (pending OPERATOR(pg_catalog.>) 0 OR failed OPERATOR(pg_catalog.>) 0)) THEN
        RAISE 'queue "%" is not open', queue.name USING
            ERRCODE = 'FO002',
            DETAIL = 'It holds requests that are pending or have failed.',
            HINT = 'Call xpp.event_open first.';
    END IF;
END $$;

CREATE PROCEDURE xpp.event_close(p_queue_name text, p_silent boolean = true)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM fanout.pause(job) FROM fanout_oracle.require_queue(p_queue_name) WHERE is_open;
EXCEPTION WHEN OTHERS THEN
    IF p_silent IS NOT TRUE THEN
        RAISE;
    END IF;
    RAISE NOTICE '%, skipping', SQLERRM;
END $$;

CREATE PROCEDURE xpp.event_destroy(p_queue_name text, p_silent boolean = true)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queue xpp.queues;
BEGIN
    queue := fanout_oracle.require_queue(p_queue_name);
    PERFORM fanout.drop_job(queue.job, force => true);
    IF queue.type IS NOT NULL THEN
        CALL fanout_oracle.drop_type(queue.type);
    END IF;
EXCEPTION WHEN OTHERS THEN
    IF p_silent IS NOT TRUE THEN
        RAISE;
    END IF;
    RAISE NOTICE '%, skipping', SQLERRM;
END $$;

-- The parameters are spelled as XPP spells them.
CREATE PROCEDURE xpp.licence_id(
    OUT p_company_name text, OUT p_invoice_id text, OUT p_paymenent_type text,
    OUT p_paymenent_date date)
LANGUAGE plpgsql AS $$
BEGIN
    p_paymenent_type := 'PostgreSQL License';
END $$;

-- What a role may do is decided by its privileges on schema fanout.
GRANT USAGE ON SCHEMA xpp TO PUBLIC;
GRANT SELECT ON xpp.queues TO PUBLIC;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA xpp, fanout_oracle TO PUBLIC;
