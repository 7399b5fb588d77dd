
-- Translating the statement of DBMS_PARALLEL_EXECUTE
--
-- A chunk's bounds go in as constants.  A block cannot take parameters, and a
-- constant fits the column's index and a procedure's argument whatever their type.

-- The length of the comment that the text starts with, or NULL if it has no end.
CREATE FUNCTION fanout_oracle.comment_length(source text) RETURNS integer
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    length integer := 0;
    depth integer := 0;
    piece text;
BEGIN
    LOOP
        piece := substring(substr(source, length + 1) FROM '^.*?(?:/[*]|[*]/)');
        length := length + length(piece);
        depth := depth + CASE right(piece, 2) WHEN '/*' THEN 1 ELSE -1 END;
        EXIT WHEN depth = 0 OR piece IS NULL;
    END LOOP;
    RETURN length;
END $$;

-- Cuts SQL where the server would, except that a bind variable is one word, and
-- numbers and operators are several.  A word is in lower case unless quoted.  Its
-- spelling is as written, with the spaces and comments before it.
CREATE FUNCTION fanout_oracle.scan(source text, OUT words text[], OUT spellings text[])
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    letter CONSTANT text := '(?:[A-Za-z_]|[^[:ascii:]])';
    escaped CONSTANT text := $re$'(?:[^'\\]|''|\\.)*'$re$;

    -- The longest alternative wins.
    pattern CONSTANT text := format('^(?:%s)', concat_ws('|',
        '[[:space:]]+', $re$--[^\n\r]*$re$, '/[*]', '::', '"(?:[^"]|"")*"', '[Ee]' || escaped,
        CASE WHEN current_setting('standard_conforming_strings')::boolean
             THEN $re$'(?:[^']|'')*'$re$ ELSE escaped END,
        format(':?%1$s(?:%1$s|[0-9$])*', letter), format('[$](?:%1$s(?:%1$s|[0-9])*)?[$]', letter),
        '.'));
    rest text COLLATE "C" := source;
    piece text COLLATE "C";
    gap text := '';
BEGIN
    words := '{}';
    spellings := '{}';
    WHILE rest <> '' LOOP
        piece := substring(rest FROM pattern);
        IF piece = '/*' THEN
            piece := left(rest, fanout_oracle.comment_length(rest));
        ELSIF piece LIKE '$%$' THEN
            piece := left(rest, nullif(strpos(substr(rest, length(piece) + 1), piece), 0)
                                + 2 * length(piece) - 1);
        END IF;
        IF piece IS NULL OR piece IN ('''', '"') OR lower(piece) = 'e' AND rest LIKE '_''%' THEN
            RAISE syntax_error USING
                MESSAGE = format('unterminated quote or comment at "%s"', left(rest, 40));
        ELSIF piece ~ '^([[:space:]]|--|/[*])' THEN
            gap := gap || piece;
        ELSE
            words := array_append(words, CASE WHEN piece ^@ '"' THEN piece ELSE lower(piece) END);
            spellings := array_append(spellings, gap || piece);
            gap := '';
        END IF;
        rest := substr(rest, length(piece) + 1);
    END LOOP;
END $$;

-- Where the dotted name that starts at a word ends, or NULL if none starts there.
CREATE FUNCTION fanout_oracle.name_end(words text[], i integer) RETURNS integer
IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF words[i] COLLATE "C" !~ '^("|([a-z_]|[^[:ascii:]])[^'']*$)' THEN
        RETURN NULL;
    END IF;
    RETURN coalesce(CASE WHEN words[i + 1] = '.' THEN fanout_oracle.name_end(words, i + 2) END, i);
END $$;

-- PL/SQL calls a procedure by its bare name.  If such a call starts at this word,
-- returns the key word that PL/pgSQL needs before it.
CREATE FUNCTION fanout_oracle.call_keyword(words text[], i integer, path name[]) RETURNS text
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last CONSTANT integer := fanout_oracle.name_end(words, i);
    next integer := last + 1;
    depth integer := 0;
BEGIN
    IF last IS NULL OR i = 1 OR words[i - 1] NOT IN (';', 'begin', 'then', 'else', 'loop')
       OR words[i - 2:i - 1] = '{end,loop}'
       OR words[i] IN ('analyze', 'assert', 'checkpoint', 'commit', 'continue', 'delete', 'end',
                       'execute', 'exit', 'null', 'perform', 'raise', 'return', 'rollback') THEN
        RETURN NULL;
    END IF;
    WHILE words[next] = '(' OR depth > 0 AND words[next] IS NOT NULL LOOP
        depth := depth + (words[next] = '(')::integer - (words[next] = ')')::integer;
        next := next + 1;
    END LOOP;
    IF words[next] IS DISTINCT FROM ';' THEN
        RETURN NULL;
    ELSIF last > i THEN
        path := parse_ident(words[last - 2]);
    END IF;

    -- Many a procedure is ported as a function.
    RETURN (SELECT CASE WHEN bool_and(prokind = 'f') THEN 'PERFORM' ELSE 'CALL' END
            FROM pg_proc JOIN pg_namespace s ON s.oid = pronamespace
            WHERE proname = (parse_ident(words[last]))[1]::name AND nspname = ANY (path));
END $$;

-- Is this word a COMMIT after which the statement does nothing?  Without it, the
-- work commits together with the chunk's status.
CREATE FUNCTION fanout_oracle.is_last_commit(words text[], i integer) RETURNS boolean
IMMUTABLE RETURN words[i] = 'commit' AND words[i - 1] = ';'
    AND (words[i + 1:] IN ('{}', '{;}', '{;,end}', '{;,end,;}')
         OR words[i + 1:i + 2] = '{;,exception}'
            AND cardinality(array_positions(words, 'begin')) = 1);

-- A worker would take such a name for another table, or for none.
CREATE PROCEDURE fanout_oracle.refuse_temporary(words text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name name;
BEGIN
    SELECT relname INTO name FROM pg_class, generate_subscripts(words, 1) i
    WHERE relnamespace = pg_my_temp_schema() AND words[i - 1] IS DISTINCT FROM '.'
      AND words[i] IN (relname, '"' || replace(relname, '"', '""') || '"');
    IF FOUND THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a chunk cannot use temporary table "%s"', name),
            DETAIL = 'Chunks run in other sessions.';
    END IF;
END $$;

CREATE PROCEDURE fanout_oracle.check_rowid(following text[], by_rowid boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT by_rowid THEN
        RAISE feature_not_supported USING
            MESSAGE = 'rowid needs chunks made by create_chunks_by_rowid',
            DETAIL = 'This task''s :start_id and :end_id are numbers.',
            HINT = 'Write a column of that name in double quotes.';
    ELSIF following <> '{between,:start_id,and,:end_id}' THEN
        RAISE feature_not_supported USING
            MESSAGE = 'rowid can be used only as "rowid BETWEEN :start_id AND :end_id"',
            DETAIL = 'A row has no lasting address in PostgreSQL, so a chunk is a range of keys.',
            HINT = 'Identify a row by its primary key.';
    END IF;
END $$;

-- The template is for format().  Its arguments are the start, the end, and the
-- chunk's condition on each of the aliases.  It gives plain SQL or a block's body.
CREATE FUNCTION fanout_oracle.translate(
    sql_stmt text, by_rowid boolean, path name[],
    OUT template text, OUT aliases text[], OUT is_block boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    words text[];
    spellings text[];
    i integer := 1;
    last integer;
BEGIN
    SELECT * INTO words, spellings FROM fanout_oracle.scan(sql_stmt);
    CALL fanout_oracle.refuse_temporary(words);
    template := '';
    aliases := '{}';
    is_block := words[1] IN ('begin', 'declare', '<', 'call');

    WHILE i <= cardinality(words) LOOP
        last := fanout_oracle.name_end(words, i);
        IF words[last] = 'rowid' THEN
            CALL fanout_oracle.check_rowid(words[last + 1:last + 4], by_rowid);
            aliases := aliases || array_to_string(words[i:last - 1], '');
            template := template || format(' (%%%s$s)', 2 + cardinality(aliases));
            i := last + 4;
        ELSIF words[i] IN (':start_id', ':end_id') THEN
            template := template || CASE words[i] WHEN ':start_id' THEN ' (%1$s)' ELSE ' (%2$s)' END;
        ELSIF fanout_oracle.is_last_commit(words, i) THEN
            i := i + 1;
        ELSIF is_block AND fanout_oracle.call_keyword(words, i, path) IS NOT NULL THEN
            template := template || format(
                ' %s %s%s', fanout_oracle.call_keyword(words, i, path),
                replace(array_to_string(words[i:last], ''), '%', '%%'),
                CASE words[last + 1] WHEN ';' THEN '()' END);
            i := last;
        ELSE
            template := template || replace(spellings[i], '%', '%%');
        END IF;
        i := i + 1;
    END LOOP;

    IF NOT words && '{:start_id,:end_id}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the statement uses neither :start_id nor :end_id',
            DETAIL = 'They do not count inside a string, such as the body of DO.',
            HINT = 'Write a block as BEGIN ... END, without DO and quotes.';
    ELSIF words[1] = 'call' THEN
        template := format('BEGIN %s; END', rtrim(template, ';'));
    END IF;
END $$;
