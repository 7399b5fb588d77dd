-- A reconciliation pulls members and money, which do not depend on each other,
-- and builds a detail table and a monthly summary from both. One step fails,
-- and the run goes on from there. Run this with
-- `make demo SQL=examples/reconciliation.sql`.

\ir setup/pension.sql

SELECT fanout.create_flow('reconcile'),
    fanout.add_step('reconcile', 'pull members',
        'TRUNCATE members; INSERT INTO members TABLE fund.members'),
    fanout.add_step('reconcile', 'pull money',
        'TRUNCATE money; INSERT INTO money TABLE fund.money'),
    fanout.add_step('reconcile', 'detail',
        'TRUNCATE detail;
         INSERT INTO detail SELECT member, month, members.amount, money.amount
         FROM members LEFT JOIN money USING (member, month)',
        after => '{pull members, pull money}'),
    fanout.add_step('reconcile', 'summary',
        'TRUNCATE summary;
         INSERT INTO summary SELECT month, sum(members.amount), sum(money.amount)
         FROM members LEFT JOIN money USING (member, month) GROUP BY month',
        after => '{pull members, pull money}')
\g /dev/null

\echo
\echo 'Both pulls run at once, and the run may take 100 minutes at most.'
\echo

SELECT fanout.configure(fanout.start('reconcile'), 'deadline', '100 min') AS run \gset
CALL fanout.wait(:run, raise_error => false);

PREPARE steps AS
SELECT label AS step, state, attempts, rows,
       round(extract(epoch FROM started_at - min(started_at) OVER ()), 1) AS began,
       round(extract(epoch FROM finished_at - started_at), 1) AS seconds, error_code
FROM fanout.tasks WHERE job = :run ORDER BY id;
EXECUTE steps;

\echo 'The step detail forgot members who paid nothing. Correct it, and resume.'
\echo

SELECT fanout.add_step('reconcile', 'detail',
    'TRUNCATE detail;
     INSERT INTO detail SELECT member, month, members.amount, coalesce(money.amount, 0)
     FROM members LEFT JOIN money USING (member, month)',
    after => '{pull members, pull money}')
\g /dev/null
SELECT fanout.resume(:run) \g /dev/null
CALL fanout.wait(:run);
EXECUTE steps;

SELECT fanout.mermaid(:run) \g (format=unaligned tuples_only)

CALL check_reconciliation(:run);
\echo
\echo 'Checked: the detail and the summary are right, and nothing was pulled twice.'
