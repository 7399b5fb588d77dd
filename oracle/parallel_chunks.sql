
-- Making the chunks of DBMS_PARALLEL_EXECUTE
--
-- The package's procedures read the caller's tables themselves, with the caller's
-- search_path, on which a view or a policy may depend.

-- What a name in Oracle's style may stand for, the best match first.
CREATE FUNCTION fanout_oracle.spellings(given text) RETURNS name[]
IMMUTABLE RETURN CASE WHEN given ~ '^".+"$' THEN parse_ident(given)
                      ELSE ARRAY[given, lower(given COLLATE "C"), lower(given)]
                 END::name[];

-- Oracle's owner is a schema.  Failing that, it is taken for the role that owns a
-- table on the path, since ported code passes USER.
CREATE FUNCTION fanout_oracle.find_table(table_owner text, table_name text, path name[])
RETURNS regclass STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners CONSTANT name[] := fanout_oracle.spellings(table_owner);
    names CONSTANT name[] := fanout_oracle.spellings(table_name);
    relation regclass;
BEGIN
    SELECT c.oid INTO relation
    FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
    WHERE relname = ANY (names) AND relkind IN ('r', 'p', 'v', 'm', 'f')
      AND (nspname = ANY (owners)
           OR nspname = ANY (path)
              AND (table_owner IS NULL OR pg_get_userbyid(relowner) = ANY (owners)))
    ORDER BY array_position(owners, nspname), array_position(names, relname),
             array_position(path, nspname);
    IF NOT FOUND THEN
        RAISE undefined_table USING
            MESSAGE = format('table "%s" does not exist', concat_ws('.', table_owner, table_name));
    END IF;
    RETURN relation;
END $$;

CREATE FUNCTION fanout_oracle.find_column(relation regclass, given text) RETURNS name
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT name[] := fanout_oracle.spellings(given);
    chosen name;
BEGIN
    SELECT attname INTO chosen FROM pg_attribute
    WHERE attrelid = relation AND attname = ANY (names) AND attnum > 0
    ORDER BY array_position(names, attname);
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of table %s does not exist', given, relation);
    END IF;
    RETURN chosen;
END $$;

CREATE FUNCTION fanout_oracle.chunk_size(given numeric) RETURNS numeric
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF given >= 1 AND given < 'Infinity' THEN
        RETURN trunc(given);
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = 'chunk_size must be at least 1';
END $$;

CREATE PROCEDURE fanout_oracle.begin_chunking(
    task_name text, new_type text, relation regclass = NULL, key name = NULL)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    task CONSTANT fanout_oracle.own_task := fanout_oracle.lock_task(task_name);
BEGIN
    CALL fanout_oracle.require_status(task, 'make chunks for', 'CREATED');
    UPDATE fanout_oracle.own_task
    SET chunk_type = new_type, number_column = key,
        (table_owner, table_name) = (
            SELECT nspname, relname FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
            WHERE c.oid = relation)
    WHERE name = task_name;
END $$;

-- An empty table has a range, but no key in it.
CREATE PROCEDURE fanout_oracle.end_chunking(task_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    empty CONSTANT boolean := NOT EXISTS (
        SELECT FROM fanout_oracle.own_chunk
        WHERE task = task_name AND (start_id IS NOT NULL OR start_rowid IS NOT NULL));
BEGIN
    DELETE FROM fanout_oracle.own_chunk WHERE task = task_name AND empty;
    UPDATE fanout_oracle.own_task SET status = CASE WHEN empty THEN 'NO_CHUNKS' ELSE 'CHUNKED' END
    WHERE name = task_name;
END $$;

-- By rowid

-- With its partitions or children
CREATE FUNCTION fanout_oracle.blocks(relation regclass) RETURNS numeric
RETURN (WITH RECURSIVE tree (member) AS (
            SELECT relation::oid
            UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member)
        SELECT sum(pg_relation_size(member)) / current_setting('block_size')::integer FROM tree);

CREATE FUNCTION fanout_oracle.chunk_rows(relation regclass, by_row boolean, size numeric)
RETURNS integer
RETURN least(2147483647, greatest(1, size * CASE
    WHEN by_row THEN 1
    ELSE (SELECT sum(rows) FROM fanout.ranges(relation::text))
         / greatest(fanout_oracle.blocks(relation), 1)
END));

-- By a number column

-- The query for a column's lowest and highest value, and the decimals it uses.
CREATE FUNCTION fanout_oracle.extent_query(relation regclass, key name) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type text;
BEGIN
    -- This sees through domains.
    EXECUTE format('SELECT pg_typeof(coalesce((SELECT %I FROM %s LIMIT 0), NULL))', key, relation)
        INTO type;
    IF type NOT IN ('smallint', 'integer', 'bigint', 'numeric', 'real', 'double precision') THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of table %s is not a number', key, relation),
            HINT = 'create_chunks_by_rowid takes a key of any type.';
    END IF;
    RETURN format(
        'SELECT pg_catalog.min(%1$s), pg_catalog.max(%1$s), %2$s FROM %3$s',
        quote_ident(key)
        || CASE WHEN type IN ('real', 'double precision') THEN '::float::numeric' ELSE '' END,
        CASE WHEN type IN ('smallint', 'integer', 'bigint') THEN '0'
             WHEN type = 'numeric' THEN format('pg_catalog.max(pg_catalog.min_scale(%I))', key)
             ELSE format('CASE WHEN pg_catalog.bool_and(%1$I OPERATOR(pg_catalog.=) '
                         '%1$I::float::numeric(1000)::float) THEN 0 END', key)
        END,
        relation);
END $$;

-- Each chunk ends one last decimal before the next, so that no value is between two.
CREATE PROCEDURE fanout_oracle.add_number_chunks(
    task_name text, low numeric, high numeric, decimals integer, size numeric)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_chunks CONSTANT integer := 10000000;
    hint CONSTANT text := 'create_chunks_by_rowid follows the rows, whatever their keys.';
BEGIN
    IF low IS NULL THEN
        RETURN;
    ELSIF high - low >= size * max_chunks THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('values from %s to %s need more than %s chunks', low, high, max_chunks),
            HINT = hint;
    ELSIF decimals IS NULL THEN
        RAISE datatype_mismatch USING
            MESSAGE = 'a floating-point column must hold whole numbers of up to 15 digits',
            DETAIL = 'Rounding could put a row in two chunks, or in none.',
            HINT = hint;
    END IF;
    INSERT INTO fanout_oracle.own_chunk (task, start_id, end_id)
    SELECT task_name, trim_scale(start),
           trim_scale(least(start + size - ('1e-' || decimals)::numeric, high))
    FROM generate_series(low, high, size) start;
END $$;

-- By a query

-- An aggregate over no rows gives two NULLs, which are no chunk.
CREATE FUNCTION fanout_oracle.add_chunk(task_name text, low numeric, high numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF num_nulls(low, high) = 1 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'a chunk needs both a start_id and an end_id',
            HINT = 'The query must return two columns.';
    ELSIF low IS NOT NULL THEN
        INSERT INTO fanout_oracle.own_chunk (task, start_id, end_id)
        VALUES (task_name, trim_scale(low), trim_scale(high));
    END IF;
END $$;
