-- A pension fund's two systems on the remote server: what each member owes for
-- each month, and what was paid. Each takes two seconds to answer, standing in
-- for the hours that 27 million rows take. Locally, empty tables for the result.

\connect :remote

CREATE SCHEMA fund;

CREATE VIEW fund.dues AS
SELECT member, make_date(2024, month, 1) AS month, 100 + member % 50 AS amount
FROM generate_series(1, 5000) AS member, generate_series(1, 12) AS month;

CREATE VIEW fund.members AS
SELECT * FROM fund.dues WHERE (SELECT true FROM pg_sleep(2));

-- One member in 100 pays 10 too little, and one in 1,000 pays nothing.
CREATE VIEW fund.money AS
SELECT member, month, amount - 10 * (member % 100 = 1)::int AS amount
FROM fund.members WHERE member % 1000 <> 0;

\connect :local

CREATE SCHEMA fund;
IMPORT FOREIGN SCHEMA fund FROM SERVER remote INTO fund;

CREATE TABLE members (LIKE fund.members);
CREATE TABLE money (LIKE fund.money);
CREATE TABLE detail (member int, month date, due int, paid int NOT NULL);
CREATE TABLE summary (month date, due bigint, paid bigint);

-- Fails unless the run gave the right result, and pulled each source only once.
CREATE PROCEDURE check_reconciliation(run bigint) LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT (count(*), count(*) FILTER (WHERE paid <> due)) <> (60000, 660) FROM detail) THEN
        RAISE 'table detail is wrong';
    END IF;
    IF (SELECT (count(*), count(*) FILTER (WHERE due = 622500 AND paid = 621500)) <> (12, 12)
        FROM summary)
    THEN
        RAISE 'table summary is wrong';
    END IF;
    IF EXISTS (SELECT FROM fanout.tasks WHERE job = run AND label LIKE 'pull%' AND attempts <> 1) THEN
        RAISE 'a source was pulled again';
    END IF;
END $$;
