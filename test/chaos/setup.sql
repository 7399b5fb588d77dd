-- What each database of a chaos run holds besides fixture.sql.

-- Takes its time over every so many keys, so that faults find tasks at work.
CREATE FUNCTION dawdle(key int, every int = 1, seconds float8 = 0.03) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF key % every = 0 THEN
        PERFORM pg_sleep(seconds);
    END IF;
    RETURN true;
END $$;

-- The tables that copies read, made anew for each round.
CREATE PROCEDURE make_source(site text, size int) LANGUAGE plpgsql AS $$
BEGIN
    CREATE SCHEMA source;
    CREATE TABLE source.items (site text, id int PRIMARY KEY, version int, pad text);
    INSERT INTO source.items SELECT site, g, 0, repeat('.', 360) FROM generate_series(1, size) g;
    CREATE TABLE source.lives AS SELECT id, 0 AS born, NULL::int AS died FROM source.items;
END $$;

-- Makes the next version of the source: updates a row, deletes one and adds
-- one.  From "lives", the checker can tell what the source held at any version.
CREATE PROCEDURE write_source(site text, updated int, deleted int) LANGUAGE plpgsql AS $$
DECLARE
    new int := (SELECT max(born) + 1 FROM source.lives);
BEGIN
    UPDATE source.items SET version = new WHERE id = updated;
    DELETE FROM source.items WHERE id = deleted;
    INSERT INTO source.items SELECT site, max(id) + 1, new, repeat('.', 360) FROM source.lives;

    UPDATE source.lives SET died = new WHERE id IN (updated, deleted) AND died IS NULL;
    INSERT INTO source.lives SELECT id, new FROM source.items WHERE version = new;
END $$;
