/*
 * query.c
 *		Sending SQL over a connection, and taking in what comes back.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"

#include "errcodes.h"
#include "remote/connection.h"

/* Callers take columns by position, whatever the peer has sent. */
constexpr int MIN_COLUMNS = 32;

/* libpq would let its buffer grow without limit. */
constexpr int MAX_UNSENT = 256 * 1024;

static void
input_await(Remote *remote, int events)
{
	connection_wait(remote, events | WL_SOCKET_READABLE, 0);
	if (!PQconsumeInput(remote->conn))
		connection_lost(remote);
}

void
output_flush(Remote *remote)
{
	int status;

	while ((status = PQflush(remote->conn)) > 0)
		input_await(remote, WL_SOCKET_WRITEABLE);
	if (status < 0)
		connection_lost(remote);
}

/* Returns false if there is none.  Each result replaces the last. */
bool
result_next(Remote *remote)
{
	PQclear(remote->result);
	remote->result = nullptr;
	while (PQisBusy(remote->conn))
		input_await(remote, 0);
	remote->result = PQgetResult(remote->conn);
	return remote->result != nullptr;
}

static char *
result_field(const Remote *remote, int field)
{
	return connection_text(PQresultErrorField(remote->result, field));
}

/*
 * After an error: leaves the connection fit for the next task.  If it is in an
 * unended pipeline, it stays busy, and so will be closed.
 */
void
exchange_abandon(Remote *remote)
{
	if (remote->synced)
		pipe_drain(remote, false);
	else if (PQpipelineStatus(remote->conn) != PQ_PIPELINE_OFF ||
			 result_next(remote))
		return;
	if (PQtransactionStatus(remote->conn) == PQTRANS_INERROR)
		remote_query(remote, "ROLLBACK");
	remote->busy = false;
}

/* A pooler says in its own way that the server behind it is not there. */
void
result_raise(Remote *remote)
{
	char *code = result_field(remote, PG_DIAG_SQLSTATE);
	char *severity = result_field(remote, PG_DIAG_SEVERITY_NONLOCALIZED);
	char *message = result_field(remote, PG_DIAG_MESSAGE_PRIMARY);
	char *detail = result_field(remote, PG_DIAG_MESSAGE_DETAIL);
	char *hint = result_field(remote, PG_DIAG_MESSAGE_HINT);
	char *context = result_field(remote, PG_DIAG_CONTEXT);

	if (!code || !message)
		connection_lost(remote);
	if (remote->opening &&
		(strncmp(code, "08", 2) == 0 || strncmp(code, "57P", 3) == 0))
		code = "08001";
	else if (severity && strcmp(severity, "ERROR") == 0 &&
			 strncmp(code, "08", 2) != 0)
		exchange_abandon(remote);
	ereport(ERROR, errcode(sqlstate_pack(code)), errmsg_internal("%s", message),
			detail ? errdetail_internal("%s", detail) : 0,
			hint ? errhint("%s", hint) : 0,
			context ? errcontext("%s", context) : 0,
			errcontext("on server \"%s\"", NameStr(remote->server)));
}

static List *
result_rows(const PGresult *result)
{
	List *rows = NIL;

	for (int i = 0; i < PQntuples(result); i++)
	{
		char **row =
			palloc0(Max(PQnfields(result), MIN_COLUMNS) * sizeof(char *));

		for (int column = 0; column < PQnfields(result); column++)
			if (!PQgetisnull(result, i, column))
			{
				row[column] = pstrdup(PQgetvalue(result, i, column));
				pg_verifymbstr(row[column], (int) strlen(row[column]), false);
			}
		rows = lappend(rows, row);
	}
	return rows;
}

/* Any number of statements, in one message. */
static void
remote_send(Remote *remote, const char *sql)
{
	remote->busy = true;
	remote->count = 0;
	if (!PQsendQuery(remote->conn, sql))
		connection_lost(remote);
	output_flush(remote);
}

/*
 * Takes results until they end or a COPY begins.  Returns the rows of the last
 * statement that was a query.
 */
List *
remote_receive(Remote *remote)
{
	List *rows = NIL;

	check_stack_depth();
	while (result_next(remote))
		switch (PQresultStatus(remote->result))
		{
			case PGRES_COPY_IN:
			case PGRES_COPY_OUT:
				return rows;
			case PGRES_TUPLES_OK:
				rows = result_rows(remote->result);
				break;
			case PGRES_COMMAND_OK:
				remote->count +=
					strtoi64(PQcmdTuples(remote->result), nullptr, 10);
				break;
			case PGRES_EMPTY_QUERY:
				break;
			default:
				result_raise(remote);
		}
	remote->busy = false;
	return rows;
}

List *
remote_query(Remote *remote, const char *sql)
{
	remote_send(remote, sql);
	return remote_receive(remote);
}

/* The rows that the statements last sent have written or copied. */
int64
remote_count(const Remote *remote)
{
	return remote->count;
}

/*
 * The next message of a COPY TO STDOUT, which is one row.  It may be written to,
 * and lasts until the next call.  Returns its length; or -1 at the end, and
 * then only remote_receive can tell whether that was all.
 */
int
remote_read(Remote *remote, char **data)
{
	int length;

	PQfreemem(remote->row);
	/* A wait takes several system calls, and mostly there is more to read already. */
	for (bool wait = false;
		 (length = PQgetCopyData(remote->conn, &remote->row, true)) == 0;
		 wait = true)
		if (wait)
			input_await(remote, 0);
		else if (!PQconsumeInput(remote->conn))
			connection_lost(remote);
	if (length < -1)
		connection_lost(remote);
	*data = remote->row;
	return length;
}

/* For a COPY FROM STDIN that has begun. */
void
remote_write(Remote *remote, const char *data, int length)
{
	if (PQputCopyData(remote->conn, data, length) != 1)
		connection_lost(remote);
	if ((remote->unsent += length) < MAX_UNSENT)
		return;
	output_flush(remote);
	remote->unsent = 0;
}

/* Any error in what was written is raised now. */
void
remote_write_end(Remote *remote)
{
	if (PQputCopyEnd(remote->conn, nullptr) != 1)
		connection_lost(remote);
	output_flush(remote);
	remote_receive(remote);
}
