-- Orders are loaded into two shards that have nothing installed, and then all
-- are updated while one shard takes no connections. Run this with
-- `make demo SQL=examples/shards.sql`.

\ir setup/orders.sql

\echo
\echo '200,000 orders are copied into the shards, and each shard is analysed.'
\echo

CALL fanout.wait(fanout.copy('old_orders', 'orders'));
CALL fanout.wait(fanout.submit('ANALYZE orders', server => 'east'));
CALL fanout.wait(fanout.submit('ANALYZE orders', server => 'west'));

SELECT tableoid::regclass AS shard, count(*) AS orders FROM orders GROUP BY 1 ORDER BY 1;

\echo 'The shard west now refuses connections. Every price is to go up by one.'
\echo

\connect :remote
ALTER DATABASE west CONNECTION LIMIT 0;
\connect :local

SELECT fanout.split('UPDATE orders SET price = price + 1') AS job \gset
CALL await_shard(:job);

\set shards 'SELECT label AS shard, state, rows FROM fanout.tasks WHERE job = :job ORDER BY id;'
:shards
SELECT state, percent, waiting_for FROM fanout.jobs WHERE id = :job;

\echo 'When west is back, the job goes on by itself.'
\echo

\connect :remote
ALTER DATABASE west CONNECTION LIMIT -1;
\connect :local

CALL fanout.wait(:job);
:shards

CALL check_orders();
\echo 'Checked: every order is on its shard, and its price went up once.'
