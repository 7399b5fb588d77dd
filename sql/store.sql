\echo Use "CREATE EXTENSION pg_fanout" to load this file. \quit

-- The private tables.  src/store/ reads and writes them, and lists their
-- columns in this order.  It maintains B-tree indexes on plain columns only,
-- partial ones if the predicate is one IS NOT NULL.

CREATE SCHEMA fanout_store;

CREATE SEQUENCE fanout_store.job_id;
CREATE SEQUENCE fanout_store.task_id;   -- for jobs that are open

CREATE TABLE fanout_store.job (
    id            bigint PRIMARY KEY,
    owner         regrole NOT NULL,
    -- Where the job was started.  Anywhere else (a clone, a restore), an
    -- unfinished job counts as paused.
    database      oid NOT NULL,
    state         "char" NOT NULL,      -- see JobState
    atomic        boolean NOT NULL,
    own_table     boolean NOT NULL,     -- its tasks are in task_<id>
    untidy        boolean NOT NULL,     -- it may have left something elsewhere
    parent        bigint,
    parent_task   bigint,
    tasks         bigint,               -- NULL: more may come
    submitted_at  timestamptz NOT NULL,
    resumed_at    timestamptz,
    started_at    timestamptz,
    finished_at   timestamptz,

    workers       integer,
    retries       integer,
    priority      integer,
    max_failures  bigint,
    timeout       interval,
    deadline      interval,
    max_task_rate float8,
    max_row_rate  float8,
    max_lag       interval,
    max_lag_size  bigint,               -- in bytes, instead
    max_lag_set_at timestamptz,
    pause_when    text,
    pause_path    text,                 -- its search_path

    kind          text NOT NULL,
    name          text COLLATE "C",
    fingerprint   text COLLATE "C",     -- equal for jobs that do the same work
    claim         text COLLATE "C",     -- name or fingerprint, while unfinished
    server        text,                 -- where its tasks run
    uuid          text,                 -- if it reaches beyond these tables
    stamp         text,                 -- see src/engine/continuity.c
    statement     text,
    types         regtype[],            -- of the statement's parameters
    spec          jsonb,                -- whatever else the kind must remember
    session       text[] NOT NULL,      -- the submitter's settings

    error_code    text,
    error_message text,
    error_detail  text,
    error_hint    text,
    error_context text
);
CREATE INDEX ON fanout_store.job (state, id);
CREATE INDEX ON fanout_store.job (parent, parent_task, id) WHERE parent IS NOT NULL;
CREATE INDEX ON fanout_store.job (name, owner, id) WHERE name IS NOT NULL;
CREATE INDEX ON fanout_store.job (fingerprint, owner) WHERE fingerprint IS NOT NULL;
CREATE UNIQUE INDEX ON fanout_store.job (claim, owner) WHERE claim IS NOT NULL;

-- Tasks that have not succeeded.  Deleting the row is the done mark.
CREATE TABLE fanout_store.task (
    job           bigint,
    id            bigint,
    args          text[],
    state         "char",               -- see TaskState; NULL: ready
    ran           boolean,              -- only its children are left to do
    reported      boolean,              -- wait has raised its failure
    phase         integer,              -- a follow-up of the work, as a callback
    attempts      integer,
    errors        integer,              -- attempts that used up a retry
    setbacks      integer,              -- attempts that were not its fault
    crashes       integer,              -- attempts that took the server down
    blockers      integer,              -- tasks that must end before it is ready
    flags         integer,              -- the kind's own
    shape         integer,              -- hash of the row types of args
    due           timestamptz,
    chain         bigint,               -- hash of what it is ordered by
    token         bigint,               -- hash of what it is unique by; its mark's round
    rows          bigint,
    started_at    timestamptz,
    finished_at   timestamptz,
    label         text,                 -- NULL: made from args
    notices       text[],
    cause         text[],               -- the error that a follow-up is about

    error_code    text,
    error_message text,
    error_detail  text,
    error_hint    text,
    error_context text,
    PRIMARY KEY (job, id)
);
CREATE INDEX ON fanout_store.task (job, state, due, id) WHERE state IS NOT NULL;
CREATE INDEX ON fanout_store.task (job, chain, id) WHERE chain IS NOT NULL;
CREATE INDEX ON fanout_store.task (job, token) WHERE token IS NOT NULL;

-- Tasks that have succeeded.  A worker appends to a lane that is its own while
-- it lives, and each row carries the lane's totals so far.  The last rows of
-- the lanes therefore give a job's exact progress, with no shared counter.
CREATE TABLE fanout_store.history (
    job           bigint,
    position      bigint,
    lane          integer,
    lane_tasks    bigint NOT NULL,
    lane_rows     bigint NOT NULL,
    id            bigint,               -- NULL: the row is just for the totals
    rows          bigint,
    started_at    timestamptz,
    finished_at   timestamptz,
    attempts      integer,
    args          text[],
    label         text,
    notices       text[],
    PRIMARY KEY (job, lane, position)
);

-- Rows die in these as fast as tasks run, and vacuum has to keep up.
ALTER TABLE fanout_store.task SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE fanout_store.history SET (autovacuum_vacuum_cost_delay = 0);

-- Who may add tasks to a job, besides its owner.
CREATE TABLE fanout_store.grantee (
    job           bigint,
    role          regrole,
    PRIMARY KEY (job, role)
);

CREATE SEQUENCE fanout_store.flow_id;

CREATE TABLE fanout_store.flow (
    id            bigint PRIMARY KEY,
    owner         regrole NOT NULL,
    name          text COLLATE "C" NOT NULL,
    UNIQUE (name, owner)
);

-- A step of a flow, or the copy that a run has made of one.
CREATE TABLE fanout_store.step (
    flow          bigint,
    run           bigint,
    task          bigint,
    timeout       interval,
    retries       integer NOT NULL,
    atomic        boolean NOT NULL,
    name          text COLLATE "C" NOT NULL,
    run_if        text NOT NULL,
    statement     text NOT NULL,
    server        text,
    after         text[] NOT NULL,
    followers     integer[]             -- in a run: their tasks
);
CREATE UNIQUE INDEX ON fanout_store.step (flow, name) WHERE flow IS NOT NULL;
CREATE UNIQUE INDEX ON fanout_store.step (run, task) WHERE run IS NOT NULL;

-- A job that uses unlogged tables has a row in both.  A crash takes the canary.
CREATE TABLE fanout_store.unlogged_use (job bigint NOT NULL);
CREATE INDEX ON fanout_store.unlogged_use (job);
CREATE UNLOGGED TABLE fanout_store.unlogged_canary (job bigint NOT NULL);
CREATE INDEX ON fanout_store.unlogged_canary (job);

-- Whoever can write a job can run SQL as its owner.  Privileges do not hold
-- back pg_write_all_data, so a trigger does.  src/store/ fires no triggers.
CREATE FUNCTION fanout_store.refuse_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for table %s', TG_TABLE_NAME),
            HINT = 'Use the functions in schema fanout.';
    END IF;
    RETURN NULL;
END $$;

-- For src/store/task.c alone.
CREATE FUNCTION fanout_store.create_task_table(name name, tablespace name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET default_tablespace = '' SET client_min_messages = warning AS $$
BEGIN
    PERFORM set_config('default_tablespace', tablespace, true);
    EXECUTE format('CREATE TABLE fanout_store.%1$I (LIKE fanout_store.task INCLUDING INDEXES) '
                   'INHERITS (fanout_store.task) WITH (autovacuum_vacuum_cost_delay = 0); '
                   'CREATE TRIGGER refuse_write '
                   'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON fanout_store.%1$I '
                   'EXECUTE FUNCTION fanout_store.refuse_write()', name);
END $$;

-- Only a restore or a subscription brings jobs in with SQL.
CREATE FUNCTION fanout_store.forget_database() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.database := 0;
    RETURN NEW;
END $$;

CREATE TRIGGER forget_database BEFORE INSERT ON fanout_store.job
    FOR EACH ROW EXECUTE FUNCTION fanout_store.forget_database();

CREATE TRIGGER forget_database_again BEFORE UPDATE ON fanout_store.job
    FOR EACH ROW EXECUTE FUNCTION fanout_store.forget_database();
ALTER TABLE fanout_store.job
    ENABLE ALWAYS TRIGGER forget_database, ENABLE REPLICA TRIGGER forget_database_again;

-- A dump has no name for a role that was dropped, and where it is restored the
-- number may be another role's.  So it leaves out what such a role owned or
-- was granted.
DO $$
DECLARE
    roles CONSTANT text := '(SELECT oid FROM pg_catalog.pg_roles)';
    owned CONSTANT text := 'owner::oid IN ' || roles;
    jobs CONSTANT text := '(SELECT id FROM fanout_store.job WHERE ' || owned || ')';
    flows CONSTANT text := '(SELECT id FROM fanout_store.flow WHERE ' || owned || ')';
    rel record;
BEGIN
    FOR rel IN
        SELECT oid::pg_catalog.regclass AS name, relkind, relname FROM pg_catalog.pg_class
        WHERE relnamespace = 'fanout_store'::pg_catalog.regnamespace AND relkind IN ('r', 'S')
    LOOP
        IF rel.relkind = 'r' THEN
            EXECUTE pg_catalog.format(
                'CREATE TRIGGER refuse_write BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                'EXECUTE FUNCTION fanout_store.refuse_write()', rel.name);
        END IF;
        IF rel.relname NOT LIKE 'unlogged%' THEN
            PERFORM pg_catalog.pg_extension_config_dump(rel.name, CASE
                WHEN rel.relname IN ('job', 'flow') THEN 'WHERE ' || owned
                WHEN rel.relname IN ('task', 'history') THEN 'WHERE job IN ' || jobs
                WHEN rel.relname = 'grantee'
                    THEN 'WHERE job IN ' || jobs || ' AND role::oid IN ' || roles
                WHEN rel.relname = 'step' THEN 'WHERE run IN ' || jobs || ' OR flow IN ' || flows
                ELSE ''
            END);
        END IF;
    END LOOP;
END $$;
