\echo Use "CREATE EXTENSION pg_fanout_oracle" to load this file. \quit

-- What the packages need and do not show.  Everything runs with the caller's
-- privileges.  A routine either sets search_path or, if it must keep the
-- caller's, qualifies every function, operator and type that it names.

CREATE SCHEMA fanout_oracle;
GRANT USAGE ON SCHEMA fanout_oracle TO PUBLIC;

-- Parsing the names and lists that callers pass as text

-- Unquoted words come back in lower case.  Nothing gets through that could
-- start a string, a comment or another statement.
CREATE FUNCTION fanout_oracle.tokens(source text) RETURNS text[]
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    valid CONSTANT text := '"(?:[^"]|"")+"'
                           '|(?:[A-Za-z_]|[^[:ascii:]])(?:[A-Za-z0-9_$]|[^[:ascii:]])*'
                           '|-?[0-9]+|[][(),.*]';
    match text[];
    tokens text[] := '{}';
BEGIN
    FOR match IN
        SELECT regexp_matches(source COLLATE "C", format('(%s)|([^[:space:]])', valid), 'g')
    LOOP
        IF match[1] IS NULL THEN
            RAISE syntax_error USING
                MESSAGE = format('syntax error at "%s" in "%s"', match[2], source);
        END IF;
        tokens := tokens || CASE WHEN match[1] ^@ '"' THEN match[1]
                                 ELSE lower(match[1] COLLATE "C")
                            END;
    END LOOP;
    RETURN tokens;
END $$;

-- The tokens of each item of a list.  Commas in parentheses separate nothing.
CREATE FUNCTION fanout_oracle.items(list text) RETURNS SETOF text[]
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tokens CONSTANT text[] := fanout_oracle.tokens(list);
    token text;
    item text[];
    depth integer := 0;
BEGIN
    IF tokens = '{}' THEN
        RETURN;
    END IF;
    FOREACH token IN ARRAY array_append(tokens, ',') LOOP
        depth := depth + (token = '(')::integer - (token = ')')::integer;
        IF token <> ',' OR depth > 0 THEN
            item := item || token;
        ELSIF item IS NOT NULL THEN
            RETURN NEXT item;
            item := NULL;
        ELSE
            RAISE syntax_error USING MESSAGE = format('empty item in list "%s"', list);
        END IF;
        EXIT WHEN depth < 0;
    END LOOP;
    IF depth <> 0 THEN
        RAISE syntax_error USING MESSAGE = format('unbalanced parentheses in "%s"', list);
    END IF;
END $$;

-- The name that these tokens spell, which must be one identifier.
CREATE FUNCTION fanout_oracle.identifier(tokens text[]) RETURNS name
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(tokens) <> 1 OR tokens[1] ~ '^[][(),.*0-9-]' THEN
        RAISE syntax_error USING
            MESSAGE = format('"%s" is not a name', array_to_string(tokens, ' '));
    END IF;
    RETURN (parse_ident(tokens[1]))[1];
END $$;

CREATE FUNCTION fanout_oracle.roles(list text) RETURNS SETOF regrole
STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT quote_ident(fanout_oracle.identifier(item))::regrole
    FROM fanout_oracle.items(list) item
$$;

CREATE FUNCTION fanout_oracle.tablespace(storage_clause text) RETURNS name
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tokens CONSTANT text[] := fanout_oracle.tokens(storage_clause);
BEGIN
    IF tokens = '{}' THEN
        RETURN NULL;
    ELSIF tokens[1] <> 'tablespace' OR cardinality(tokens) <> 2 THEN
        RAISE syntax_error USING
            MESSAGE = format('invalid storage clause "%s"', storage_clause),
            HINT = 'Write TABLESPACE and a name, or pass NULL.';
    END IF;
    RETURN fanout_oracle.identifier(tokens[2:]);
END $$;

-- The statement that calls a procedure with the parameters $1 to $n, or NULL if
-- none is named.  It has the schema, since a worker's path may be another one.
-- Whether the signature fits is for whoever analyzes the statement to say.
CREATE FUNCTION fanout_oracle.call_of(procedure text, path name[], first_type regtype, n integer)
RETURNS text STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[];
    chosen record;
BEGIN
    IF fanout_oracle.tokens(procedure) = '{}' THEN
        RETURN NULL;
    END IF;
    parts := parse_ident(procedure);
    IF cardinality(parts) > 2 THEN
        RAISE syntax_error USING
            MESSAGE = format('procedure name "%s" has too many parts', procedure),
            HINT = 'A schema takes the place of a package.';
    ELSIF cardinality(parts) = 2 THEN
        path := parts[:1];
    END IF;

    SELECT nspname, proname, has_function_privilege(p.oid, 'EXECUTE') AS allowed INTO chosen
    FROM pg_proc p JOIN pg_namespace s ON s.oid = pronamespace
    WHERE proname = parts[cardinality(parts)]::name AND nspname = ANY (path)
    ORDER BY prokind <> 'p', proargtypes[0] IS DISTINCT FROM first_type,
             n NOT BETWEEN pronargs - pronargdefaults AND pronargs, array_position(path, nspname);
    IF NOT FOUND THEN
        RAISE undefined_function USING MESSAGE = format('procedure %s does not exist', procedure);
    ELSIF NOT chosen.allowed THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for procedure %s', procedure);
    END IF;
    RETURN format('CALL %I.%I(%s)', chosen.nspname, chosen.proname,
                  (SELECT string_agg('$' || i, ', ') FROM generate_series(1, n) i));
END $$;
