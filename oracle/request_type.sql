
-- The composite type of an XPP queue's requests
--
-- Oracle keeps a procedure whose argument type is dropped, and PostgreSQL cannot.
-- So a type that is still in use outlives its queue, marked by its comment, and
-- the next queue of that name takes it over.

CREATE FUNCTION fanout_oracle.leftover_comment() RETURNS text
IMMUTABLE RETURN 'Left by xpp.event_destroy, because it was in use.';

CREATE FUNCTION fanout_oracle.type_name(queue text) RETURNS text
IMMUTABLE RETURN queue || '_type';

-- PostgreSQL's tokens for one of Oracle's types.  Other types stay as they are.
CREATE FUNCTION fanout_oracle.translate_type(tokens text[]) RETURNS text[]
IMMUTABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN tokens[1] = 'number' THEN '{numeric}' || array_replace(tokens[2:], '*', '38')
        WHEN tokens[1] IN ('varchar2', 'nvarchar2')
            THEN '{varchar}' || array_remove(array_remove(tokens[2:], 'byte'), 'char')
        WHEN tokens[1] = 'timestamp' THEN array_remove(tokens, 'local')
        WHEN spelling ~ '^(n?clob|long)$' THEN '{text}'
        WHEN spelling ~ '^(blob|long raw|raw( [(] [0-9]+ [)])?)$' THEN '{bytea}'
        WHEN spelling ~ '^(pls|binary)_integer$' THEN '{integer}'
        WHEN spelling = 'binary_float' THEN '{real}'
        WHEN spelling = 'binary_double' THEN '{float8}'
        ELSE tokens
    END
    FROM array_to_string(tokens, ' ') spelling
$$;

CREATE FUNCTION fanout_oracle.fields(body text) RETURNS TABLE (field name, tokens text[])
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    item text[];
BEGIN
    FOR item IN SELECT fanout_oracle.items(body) LOOP
        field := fanout_oracle.identifier(item[:1]);
        tokens := item[2:];
        IF tokens = '{}' THEN
            RAISE syntax_error USING MESSAGE = format('field "%s" has no type', field);
        END IF;
        RETURN NEXT;
    END LOOP;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a request type needs at least one field';
    END IF;
END $$;

-- Makes a type under a passing name.  It keeps the caller's search_path, which
-- says where the type goes and what its fields' types mean.
CREATE FUNCTION fanout_oracle.draft_type(body text) RETURNS regtype
LANGUAGE plpgsql AS $$
DECLARE
    draft CONSTANT pg_catalog.text := pg_catalog.concat('xpp_draft_', pg_catalog.pg_backend_pid());
    field pg_catalog.name;
    tokens pg_catalog.text[];
    spelling pg_catalog.text;
    definition pg_catalog.text;
BEGIN
    FOR field, tokens IN SELECT * FROM fanout_oracle.fields(body) LOOP
        -- A type of the caller's, such as orafce's varchar2, goes before ours.
        IF pg_catalog.to_regtype(pg_catalog.quote_ident(tokens[1])) IS NULL
           OR tokens[1] OPERATOR(pg_catalog.=) 'timestamp' THEN
            tokens := fanout_oracle.translate_type(tokens);
        END IF;

        -- The server's grammar must take it for a type name and nothing more.
        spelling := pg_catalog.array_to_string(tokens, ' ');
        PERFORM spelling::pg_catalog.regtype;
        definition := pg_catalog.concat_ws(', ', definition,
                                           pg_catalog.format('%I %s', field, spelling));
    END LOOP;
    EXECUTE pg_catalog.format('CREATE TYPE %I AS (%s)', draft, definition);
    RETURN draft::pg_catalog.regtype;
END $$;

CREATE FUNCTION fanout_oracle.attributes(type regtype)
RETURNS TABLE (field name, definition text)
STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT attname, format('%I %s', attname, format_type(atttypid, atttypmod))
    FROM pg_attribute JOIN pg_type t ON typrelid = attrelid
    WHERE t.oid = type::oid AND NOT attisdropped
    ORDER BY attnum
$$;

-- Gives a type the fields of another, unless stored values could be lost.
CREATE PROCEDURE fanout_oracle.reshape_type(type regtype, model regtype)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependent text;
BEGIN
    IF ARRAY(SELECT definition FROM fanout_oracle.attributes(type))
       = ARRAY(SELECT definition FROM fanout_oracle.attributes(model)) THEN
        RETURN;
    END IF;

    SELECT pg_describe_object(classid, objid, objsubid) INTO dependent
    FROM pg_depend JOIN pg_type t ON refobjid IN (t.oid, typarray)
    WHERE t.oid = type::oid AND refclassid = 'pg_type'::regclass AND deptype = 'n'
      AND classid <> 'pg_proc'::regclass;
    IF FOUND THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot change the fields of type %s', type),
            DETAIL = format('It is used by %s.', dependent),
            HINT = 'Keep the fields as they were, or give the queue another name.';
    END IF;

    EXECUTE format('ALTER TYPE %s %s, %s', type,
                   (SELECT string_agg(format('DROP ATTRIBUTE %I', field), ', ')
                    FROM fanout_oracle.attributes(type)),
                   (SELECT string_agg('ADD ATTRIBUTE ' || definition, ', ')
                    FROM fanout_oracle.attributes(model)));
END $$;

-- Turns a draft into the queue's type.
CREATE FUNCTION fanout_oracle.settle_type(draft regtype, queue text, comment text)
RETURNS regtype LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := fanout_oracle.type_name(queue);
    type regtype := (SELECT to_regtype(format('%s.%I', typnamespace::regnamespace, name))
                     FROM pg_type WHERE oid = draft::oid);
BEGIN
    IF obj_description(type, 'pg_type') = fanout_oracle.leftover_comment() THEN
        CALL fanout_oracle.reshape_type(type, draft);
        EXECUTE format('DROP TYPE %s', draft);
    ELSE
        EXECUTE format('ALTER TYPE %s RENAME TO %I', draft, name);
        type := draft;
    END IF;
    EXECUTE format('COMMENT ON TYPE %s IS %L', type, comment);
    RETURN type;
END $$;

CREATE PROCEDURE fanout_oracle.drop_type(type regtype)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('DROP TYPE %s', type);
EXCEPTION WHEN dependent_objects_still_exist THEN
    EXECUTE format('COMMENT ON TYPE %s IS %L', type, fanout_oracle.leftover_comment());
    RAISE NOTICE 'type % is kept because other objects depend on it', type
        USING HINT = format('DROP TYPE %s CASCADE drops them too.', type);
END $$;
