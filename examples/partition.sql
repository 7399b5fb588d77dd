-- A month's partition, which has no key, is pulled out of a busy remote
-- database. The copy fails near the end and loses its snapshot, the source goes
-- on changing, and the resume copies only what it must. Run this with
-- `make demo SQL=examples/partition.sql`.

\ir setup/billing.sql

\echo
\echo 'A remote partition has a million calls. The archive will refuse one near the end.'
\echo

SELECT fanout.copy('billing.calls_march', 'archive', source_server => 'remote') AS job \gset
CALL fanout.wait(:job, raise_error => false);

\set progress 'SELECT state, rows, pg_size_pretty(bytes) AS done, '
\set progress :progress 'pg_size_pretty(total_bytes) AS total, error_code FROM fanout.jobs;'
:progress

\echo 'The snapshot is gone, as after a crash. On the source, that call is corrected,'
\echo 'others are changed and deleted, and new ones arrive. Then the job is resumed.'
\echo

\connect :remote
UPDATE billing.calls SET seconds = 60 WHERE id IN (17, 950000);
DELETE FROM billing.calls WHERE id = 500000;
INSERT INTO billing.calls
SELECT n, '2024-03-31', '555-0100', 30 FROM generate_series(1000001, 1000100) AS n;
\connect :local

SELECT fanout.resume(:job) \g /dev/null
CALL fanout.wait(:job);
:progress

SELECT attempts AS times_copied, count(*) AS ranges, sum(rows) AS rows
FROM fanout.tasks WHERE job = :job AND id > 1 GROUP BY attempts ORDER BY attempts;

CALL check_archive(:job);
\echo 'Checked: the archive is the partition as it is now, and no call came twice.'
