-- A partitioned table of calls on the remote server, with a million in March,
-- and an empty local archive that is stricter than its source.

\connect :remote

CREATE SCHEMA billing;

CREATE TABLE billing.calls (id bigint, day date, caller text, seconds int)
PARTITION BY RANGE (day);
CREATE TABLE billing.calls_march PARTITION OF billing.calls
FOR VALUES FROM ('2024-03-01') TO ('2024-04-01');

INSERT INTO billing.calls
SELECT n, date '2024-03-01' + n / 33000, '555-' || n % 9973,
       CASE n WHEN 950000 THEN -60 ELSE n % 600 END
FROM generate_series(1, 1000000) AS n;

\connect :local

CREATE TABLE archive (id bigint, day date, caller text, seconds int CHECK (seconds >= 0));

-- Only to check the result by another route.
CREATE SCHEMA billing;
IMPORT FOREIGN SCHEMA billing LIMIT TO (calls) FROM SERVER remote INTO billing;
ALTER FOREIGN TABLE billing.calls OPTIONS (ADD fetch_size '10000');

-- Fails unless the archive equals the source, and most ranges were copied once.
CREATE PROCEDURE check_archive(run bigint) LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT (count(*), sum(hash_record_extended(a, 0))) FROM archive a) <>
       (SELECT (count(*), sum(hash_record_extended(c, 0))) FROM billing.calls c)
    THEN
        RAISE 'table archive differs from the remote partition';
    END IF;
    IF (SELECT avg(attempts) FROM fanout.tasks WHERE job = run AND id > 1) > 1.5 THEN
        RAISE 'the resume copied most ranges again';
    END IF;
END $$;
