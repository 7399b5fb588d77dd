/*
 * pipeline.c
 *		Several statements with parameters, in one round trip.
 *
 * No statement is prepared under a name, so a pooler may give each transaction
 * another connection.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "errcodes.h"
#include "remote/connection.h"

static void
pipe_enter(Remote *remote)
{
	remote->busy = true;
	if (!PQenterPipelineMode(remote->conn))
		connection_lost(remote);
}

/* Queues a statement.  The parameters may be NULL. */
void
remote_pipe(Remote *remote, const char *sql, const Parameters *parameters)
{
	const Parameters *given = parameters ? parameters : &(Parameters){};

	pipe_enter(remote);
	if (!PQsendQueryParams(remote->conn, sql, given->count, given->types,
						   given->values, nullptr, nullptr, 0))
		connection_lost(remote);
}

/* Likewise, for one that is only to be analyzed. */
void
remote_pipe_check(Remote *remote, const char *sql, const Parameters *parameters)
{
	pipe_enter(remote);
	if (!PQsendPrepare(remote->conn, "", sql, parameters->count,
					   parameters->types))
		connection_lost(remote);
}

/* Sends what is queued.  Until the last, a pooler keeps us on one connection. */
void
remote_pipe_send(Remote *remote, bool last)
{
	if (!(last ? PQpipelineSync(remote->conn)
			   : PQsendFlushRequest(remote->conn)))
		connection_lost(remote);
	remote->synced = last;
	output_flush(remote);
}

/*
 * Takes the next statement's rows, one by one, and returns their number.  Unless
 * each begins with true, it clears *all_true.  If the statement fails with the
 * tolerated code, the pipeline and its transaction are over, and it returns -1.
 */
int64
remote_pipe_take(Remote *remote, int tolerated, bool *all_true)
{
	int64 count = 0;

	PQsetSingleRowMode(remote->conn);
	while (result_next(remote))
	{
		PGresult *result = remote->result;
		const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);

		CHECK_FOR_INTERRUPTS();
		if (PQresultStatus(result) == PGRES_SINGLE_TUPLE && all_true)
			*all_true &=
				PQnfields(result) > 0 && PQgetvalue(result, 0, 0)[0] == 't';
		else if (PQresultStatus(result) == PGRES_TUPLES_OK ||
				 PQresultStatus(result) == PGRES_COMMAND_OK)
			count = strtoi64(PQcmdTuples(result), nullptr, 10);
		else if (code && sqlstate_pack(code) == tolerated)
		{
			exchange_abandon(remote);
			return -1;
		}
		else if (PQresultStatus(result) != PGRES_SINGLE_TUPLE)
			result_raise(remote);
	}
	return count;
}

/* After the last was sent: takes all that is left. */
void
pipe_drain(Remote *remote, bool raising)
{
	while (!result_next(remote) ||
		   PQresultStatus(remote->result) != PGRES_PIPELINE_SYNC)
	{
		CHECK_FOR_INTERRUPTS();
		if (PQstatus(remote->conn) == CONNECTION_BAD)
			connection_lost(remote);
		if (raising && remote->result &&
			PQresultStatus(remote->result) == PGRES_FATAL_ERROR)
			result_raise(remote);
	}
	if (!PQexitPipelineMode(remote->conn))
		connection_lost(remote);
	remote->synced = remote->busy = false;
}

void
remote_pipe_end(Remote *remote)
{
	pipe_drain(remote, true);
}
