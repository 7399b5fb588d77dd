-- A nightly procedure copies 20,000 employees from a remote view, one lookup
-- at a time, because one of its columns is a slow function that nobody may
-- touch. Run this with `make demo`.

\ir setup/hr.sql

\echo
\echo 'A remote view has 20,000 employees and takes 30 ms for each.'
\echo 'First the usual loop, on 100 of them.'

SELECT now() AS began \gset
CALL serial_loop(100);
SELECT round(extract(epoch FROM now() - :'began') * 200) AS loop_seconds \gset
TRUNCATE pay;

\echo 'At that rate, all of them take' :loop_seconds 'seconds. Now with pg_fanout:'
\echo

SELECT now() AS began \gset
\set ECHO queries
CALL fanout.wait(fanout.for_each(
    'SELECT employee_no FROM hr.staff',
    'INSERT INTO pay SELECT * FROM hr.slow_view WHERE employee_no = $1'));
\set ECHO none
SELECT extract(epoch FROM now() - :'began') AS seconds \gset

\echo
SELECT state, tasks, succeeded, failed,
       round(:seconds, 1) AS seconds,
       round(:loop_seconds / :seconds) || 'x' AS faster
FROM fanout.jobs;

CALL check_pay(20000);
\echo 'Checked: every employee arrived once, with the right pay.'
