
-- Steering jobs

CREATE PROCEDURE fanout.wait(job bigint, timeout interval = NULL, raise_error boolean = true)
LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_wait';

CREATE FUNCTION fanout.job(name text)
RETURNS bigint STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_job';

CREATE FUNCTION fanout.pause(job bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_pause';

CREATE FUNCTION fanout.resume(job bigint, steps text[] = NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_resume';

CREATE FUNCTION fanout.cancel(job bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_cancel';

CREATE FUNCTION fanout.retry(job bigint, task bigint = NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_retry';

CREATE FUNCTION fanout.skip(job bigint, task bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_skip';

CREATE FUNCTION fanout.drop_job(job bigint, force boolean = false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_drop_job';

CREATE FUNCTION fanout.configure(job bigint, setting text, value text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'fanout_configure';
