-- Two databases on the remote server stand in for two managed servers. They
-- have no extension, and are reached as a role that is no superuser. Locally,
-- the sharded table over them, and 200,000 orders to put into it.

\connect :remote

CREATE ROLE app LOGIN PASSWORD 'secret';
CREATE DATABASE east OWNER app;
CREATE DATABASE west OWNER app;

\connect east
CREATE TABLE orders (id int PRIMARY KEY, price numeric, qty int);
ALTER TABLE orders OWNER TO app;

\connect west
CREATE TABLE orders (id int PRIMARY KEY, price numeric, qty int);
ALTER TABLE orders OWNER TO app;

\connect :local

CREATE SERVER east FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host :'remote_host', port :'remote_port', dbname 'east', fetch_size '10000');
CREATE SERVER west FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host :'remote_host', port :'remote_port', dbname 'west', fetch_size '10000');
CREATE USER MAPPING FOR CURRENT_USER SERVER east OPTIONS (user 'app', password 'secret');
CREATE USER MAPPING FOR CURRENT_USER SERVER west OPTIONS (user 'app', password 'secret');

CREATE TABLE orders (id int, price numeric, qty int) PARTITION BY HASH (id);
CREATE FOREIGN TABLE orders_east PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0)
    SERVER east OPTIONS (table_name 'orders');
CREATE FOREIGN TABLE orders_west PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1)
    SERVER west OPTIONS (table_name 'orders');

CREATE TABLE old_orders AS
SELECT n AS id, (n % 90 + 10)::numeric AS price, n % 5 + 1 AS qty
FROM generate_series(1, 200000) AS n;

-- Returns when one shard is done and the job waits for the other, or if it ends.
CREATE PROCEDURE await_shard(run bigint) LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT EXISTS (
        SELECT FROM fanout.jobs WHERE id = run
        AND (succeeded > 0 AND waiting_for LIKE 'a server:%' OR failed > 0 OR finished_at IS NOT NULL))
    LOOP
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$;

-- Fails unless the shards have each order once, with its price raised once.
CREATE PROCEDURE check_orders() LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT (count(*), sum(hash_record_extended((id, price, qty), 0))) FROM orders) <>
       (SELECT (count(*), sum(hash_record_extended((id, price + 1, qty), 0))) FROM old_orders)
    THEN
        RAISE 'the shards have the wrong orders';
    END IF;
END $$;
