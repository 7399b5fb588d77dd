-- What every test database holds besides the extension.

CREATE TABLE done (key int);        -- a row for each time work() committed
CREATE TABLE broken (key int);      -- the keys for which work() fails
CREATE SEQUENCE attempts;           -- counts calls, even those that roll back
GRANT ALL ON done, broken, attempts TO PUBLIC;

-- Blocks while the test holds Database.gate() or Database.gate(key).
CREATE FUNCTION gate(key int = 0) RETURNS void
RETURN (SELECT pg_advisory_xact_lock_shared(key)
        FROM pg_advisory_xact_lock_shared(0));

-- The usual task. It writes first, so that stopping it has something to undo.
CREATE FUNCTION work(n int) RETURNS void
LANGUAGE plpgsql SET search_path = public AS $$
BEGIN
    INSERT INTO done VALUES (n);
    PERFORM nextval('attempts');
    PERFORM gate(n);
    IF n IN (SELECT key FROM broken) THEN
        RAISE 'this key is broken: %', n
            USING ERRCODE = 'U0001', DETAIL = 'It is listed as such.';
    END IF;
END $$;

-- For atomic => false: commits the row -n, and then does work(n).
CREATE PROCEDURE work_after_commit(n int) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO done VALUES (-n);
    COMMIT;
    PERFORM work(n);
END $$;

-- Fails the first few times that it is called.
CREATE FUNCTION flaky(failures int, code text = 'U0002') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('attempts') <= failures THEN
        RAISE 'not this time' USING ERRCODE = code;
    END IF;
END $$;

-- Never ends, and ignores being cancelled.
CREATE FUNCTION stubborn() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM nextval('attempts');
    LOOP
        BEGIN
            PERFORM pg_sleep(600);
        EXCEPTION WHEN query_canceled THEN
            NULL;
        END;
    END LOOP;
END $$;
