
-- Drawing flows and runs
--
-- All of this runs as the caller, on the public views.  The caller may not
-- look up names in fanout_store, so whatever needs one has an SQL-standard
-- body, which is resolved here.

-- A step to draw.  In a definition it has no state and no seconds.
CREATE TYPE fanout_store.drawn_step AS (
    name text, after text[], run_if text, state text, seconds float8);

-- Mermaid finds syntax, Markdown and HTML even inside quotes, so all but plain
-- words become entity codes.  Control characters become their pictures.  Some
-- sequences are acted on even after decoding ($$, \n, :fa- and Mermaid's own
-- placeholders for entities), so an invisible word joiner goes into them.
CREATE FUNCTION fanout_store.mermaid_text(name text) RETURNS text STABLE
RETURN (
    SELECT regexp_replace(string_agg(
        CASE -- Any line with "direction TB" in it is taken for that statement.
             WHEN piece ~ '^[[:alnum:]]' THEN replace(piece, 'direction ', 'direction#32;')
             WHEN piece ~ E'[^\x01-\x7f]' AND getdatabaseencoding() <> 'UTF8' THEN piece
             WHEN ascii(piece) < 32 THEN format('#%s;', x'2400'::integer + ascii(piece))
             WHEN ascii(piece) BETWEEN 127 AND 159 THEN format('#%s;', x'FFFD'::integer)
             ELSE format('#%s;', ascii(piece))
        END, '' ORDER BY n),
        '#36;(?=#36;)|#92;(?=n)|#58;(?=fa-)|#182;|(?=#176;)', E'\\&#8288;', 'g')
    FROM regexp_matches(name, '[[:alnum:]]+(?:[-_ ][[:alnum:]]+)*|.', 'g')
             WITH ORDINALITY AS m (match, n),
         LATERAL (SELECT match[1]) AS p (piece));

CREATE FUNCTION fanout_store.duration_text(seconds float8) RETURNS text STABLE
RETURN CASE
    WHEN seconds < 1 THEN floor(seconds * 1000) || ' ms'
    WHEN seconds < 60 THEN trunc(seconds::numeric, 1) || ' s'
    WHEN seconds < 3600 THEN floor(seconds / 60) || ' min ' || floor(seconds)::bigint % 60 || ' s'
    ELSE floor(seconds / 3600) || ' h ' || floor(seconds / 60)::bigint % 60 || ' min'
END;

-- The chain of steps with the most seconds, each with the one before it.  Steps
-- are numbered parents first, and the edges are sorted by follower.
CREATE FUNCTION fanout_store.critical_path(seconds float8[], parents integer[], followers integer[])
RETURNS TABLE (step integer, parent integer)
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    total float8[] := '{}';     -- of the longest chain that ends in each step
    via integer[] := '{}';      -- the step before it in that chain
    edge integer := 1;
BEGIN
    FOR i IN 1 .. coalesce(cardinality(seconds), 0) LOOP
        via[i] := NULL;
        WHILE followers[edge] = i LOOP
            IF total[parents[edge]] > coalesce(total[via[i]], 0) THEN
                via[i] := parents[edge];
            END IF;
            edge := edge + 1;
        END LOOP;
        total[i] := coalesce(total[via[i]], 0) + coalesce(seconds[i], 0);
        IF total[i] > coalesce(total[step], 0) THEN
            step := i;
        END IF;
    END LOOP;

    WHILE step IS NOT NULL LOOP
        parent := via[step];
        RETURN NEXT;
        step := parent;
    END LOOP;
END $$;

-- The planner cannot see how long the array is, so keep it from nested loops.
CREATE FUNCTION fanout_store.draw(steps fanout_store.drawn_step[]) RETURNS text STABLE
SET enable_nestloop = off SET jit = off
BEGIN ATOMIC
    WITH node AS (
        SELECT row_number() OVER (ORDER BY ordinality, name COLLATE "C")::integer AS id,
               name, after, run_if, seconds,
               CASE WHEN ordinality IS NULL THEN 'undefined' ELSE state END AS state
        FROM unnest(steps) WITH ORDINALITY AS step
        FULL JOIN (SELECT DISTINCT unnest(after) AS name FROM unnest(steps)) AS parent USING (name)
    ), edge AS (
        SELECT DISTINCT parent.id AS parent, follower.id AS step, follower.run_if
        FROM (SELECT id, run_if, unnest(after) AS name FROM node) AS follower
        JOIN node AS parent USING (name)
    ), critical AS (
        SELECT * FROM fanout_store.critical_path(
            ARRAY(SELECT seconds FROM node ORDER BY id),
            ARRAY(SELECT parent FROM edge ORDER BY step, parent),
            ARRAY(SELECT step FROM edge ORDER BY step, parent))
    ), style (class, css) AS (
        VALUES ('pending', 'fill:#fff,stroke:#888,color:#000'),
               ('running', 'fill:#cfe2ff,stroke:#05c,color:#000'),
               ('waiting', 'fill:#fff3cd,stroke:#b80,color:#000'),
               ('succeeded', 'fill:#d1f0d9,stroke:#283,color:#000'),
               ('failed', 'fill:#f8d0d0,stroke:#c00,color:#000'),
               ('skipped', 'fill:#eee,stroke:#aaa,color:#666'),
               ('undefined', 'fill:#fff,stroke:#c00,color:#c00,stroke-dasharray:4'),
               ('critical', 'stroke-width:4px')
    )
    SELECT array_to_string(
        ARRAY['flowchart TD'] ||
        ARRAY(SELECT format('s%s["%s%s%s"]%s', id, fanout_store.mermaid_text(name), '<br>' || state,
                            ', ' || fanout_store.duration_text(seconds), ':::' || state)
              FROM node ORDER BY id) ||
        ARRAY(SELECT format('s%s %s%s s%s', parent,
                            CASE WHEN critical.step IS NOT NULL THEN '==>'
                                 WHEN run_if = 'succeeded' THEN '-->'
                                 ELSE '-.->'
                            END,
                            '|' || nullif(run_if, 'succeeded') || '|', step)
              FROM edge LEFT JOIN critical USING (step, parent) ORDER BY step, parent) ||
        (SELECT 'class ' || string_agg('s' || step, ',' ORDER BY step) || ' critical'
         FROM critical) ||
        ARRAY(SELECT format('classDef %s %s', class, css) FROM style
              WHERE class IN (SELECT state FROM node UNION SELECT 'critical' FROM critical)
              ORDER BY class),
        E'\n    ');
END;

CREATE FUNCTION fanout_store.require_flow(name text) RETURNS void
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller regrole := quote_ident(current_user);
BEGIN
    IF name IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'flow must not be null';
    ELSIF NOT EXISTS (SELECT FROM fanout.flows WHERE flow = name AND owner = caller) THEN
        RAISE undefined_object USING MESSAGE = format('flow "%s" does not exist', name);
    END IF;
END $$;

CREATE FUNCTION fanout_store.require_run(job bigint) RETURNS void
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_kind text := (SELECT kind FROM fanout.jobs WHERE id = job);
BEGIN
    IF job IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'job must not be null';
    ELSIF job_kind IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('job %s does not exist', job);
    ELSIF job_kind <> 'flow' THEN
        RAISE wrong_object_type USING MESSAGE = format('job %s is not a run of a flow', job);
    END IF;
END $$;

CREATE FUNCTION fanout.mermaid(flow text) RETURNS text
STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT fanout_store.require_flow(flow);
    SELECT fanout_store.draw(ARRAY(
        SELECT (step, after, run_if, NULL, NULL)::fanout_store.drawn_step
        FROM fanout.steps s
        WHERE s.flow = mermaid.flow AND s.owner = quote_ident(current_user)::regrole
        ORDER BY step COLLATE "C"));
END;

-- Every step has a task.  A full join is one that cannot be a nested loop.
CREATE FUNCTION fanout.mermaid(job bigint) RETURNS text
STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT fanout_store.require_run(job);
    SELECT fanout_store.draw(ARRAY(
        SELECT (step, after, run_if, state, extract(epoch FROM
                   CASE WHEN state IN ('succeeded', 'failed') THEN finished_at
                        WHEN state IN ('running', 'waiting')
                        THEN greatest(statement_timestamp(), started_at)
                   END - started_at))::fanout_store.drawn_step
        FROM (SELECT task, step, after, run_if
              FROM fanout.run_steps s WHERE s.job = mermaid.job) AS step
        FULL JOIN (SELECT id AS task, state, started_at, finished_at
                   FROM fanout.tasks t WHERE t.job = mermaid.job) AS task USING (task)
        ORDER BY task.task));
END;
