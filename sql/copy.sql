
-- Copying tables

CREATE FUNCTION fanout.copy(
    source text, target text, source_server name = NULL, target_server name = NULL,
    mode text = 'new', filter text = NULL, columns text[] = NULL, key text = NULL,
    consistent boolean = true, chunk_bytes bigint = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_copy';

CREATE FUNCTION fanout.copy_tables(
    sources text[], target_schema text, source_server name = NULL, target_server name = NULL,
    mode text = 'new', chunk_bytes bigint = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_copy_tables';
