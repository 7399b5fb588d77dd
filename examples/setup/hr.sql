-- 20,000 employees on the remote server, behind a view that takes 30 ms a row,
-- and an empty local table for them.

\connect :remote

CREATE SCHEMA hr;

CREATE TABLE hr.staff (employee_no int PRIMARY KEY, name text, salary numeric);
INSERT INTO hr.staff
SELECT n, 'Employee ' || n, 3000 + n * 37 % 4000
FROM generate_series(1, 20000) AS n;
ANALYZE hr.staff;

CREATE FUNCTION hr.net_pay(salary numeric) RETURNS numeric
RETURN (SELECT salary * 0.75 FROM pg_sleep(0.03));

CREATE VIEW hr.slow_view AS
SELECT employee_no, name, hr.net_pay(salary) FROM hr.staff;

\connect :local

CREATE SCHEMA hr;
IMPORT FOREIGN SCHEMA hr FROM SERVER remote INTO hr;

CREATE TABLE pay (LIKE hr.slow_view);

-- How a procedure would fill it: one lookup after another.
CREATE PROCEDURE serial_loop(employees int) LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..employees LOOP
        INSERT INTO pay SELECT * FROM hr.slow_view WHERE employee_no = n;
    END LOOP;
END $$;

-- Fails unless pay has each of the first employees once, with the right pay.
CREATE PROCEDURE check_pay(employees int) LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        WITH expected AS (
            SELECT employee_no, name, salary * 0.75 FROM hr.staff
            WHERE employee_no <= employees)
        (TABLE pay EXCEPT ALL TABLE expected)
        UNION ALL
        (TABLE expected EXCEPT ALL TABLE pay))
    THEN
        RAISE 'table pay differs from the remote view';
    END IF;
END $$;
