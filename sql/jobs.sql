
-- Making jobs

CREATE FUNCTION fanout.submit(
    statement text, atomic boolean = true, server name = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_submit';

CREATE FUNCTION fanout.for_each(
    keys text, statement text = NULL, atomic boolean = true, server name = NULL,
    workers integer = NULL, retries integer = 0, timeout interval = NULL, name text = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_for_each';
