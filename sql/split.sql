
-- Splitting a statement

CREATE FUNCTION fanout.split(
    statement text, relation text = NULL, key text = NULL, chunk_rows integer = NULL,
    independent boolean = false, server name = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_split';

CREATE FUNCTION fanout.explain(
    statement text, relation text = NULL, key text = NULL, chunk_rows integer = NULL,
    independent boolean = false, server name = NULL)
RETURNS SETOF text LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_explain';

CREATE FUNCTION fanout.ranges(relation text, key text = NULL, chunk_rows integer = NULL)
RETURNS TABLE (id bigint, first_key text, last_key text, rows bigint, condition text)
LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_ranges';
