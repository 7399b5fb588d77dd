/*
 * query.c
 *		Running SQL.  An error ends the command with one line.
 */
#include "postgres_fe.h"

#include "pqexpbuffer.h"

#include "options.h"
#include "query.h"

#define UNDEFINED_TABLE "42P01"

static const char *missing_table_hint;

void
query_hint_missing_table(const char *hint)
{
	missing_table_hint = hint;
}

static bool
is_success(const PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK ||
		   status == PGRES_SINGLE_TUPLE || status == PGRES_COPY_IN;
}

/* Where a hint names a parameter, our user needs the option. */
static const char *
hint_with_options(const char *hint)
{
	static const char *const terms[][2] = {{"atomic => false", "--no-atomic"},
										   {"independent => true",
											"--independent"},
										   {"force => true", "--force"},
										   {"mode => ", "--mode "},
										   {"as \"key\"", "as --key"}};

	for (size_t i = 0; i < lengthof(terms); i++)
		for (const char *at; (at = strstr(hint, terms[i][0])) != nullptr;)
			hint = psprintf("%.*s%s%s", (int) (at - hint), hint, terms[i][1],
							at + strlen(terms[i][0]));
	return hint;
}

/* The server's advice on a repeated job names functions.  Ours are commands. */
static const char *
hint_of(const PGresult *result)
{
	static const char repeat[] = "Go on with fanout.resume(";
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
	long long job;

	if (!hint)
		return nullptr;
	if (strncmp(hint, repeat, strlen(repeat)) != 0)
		return hint_with_options(hint);
	job = strtoll(hint + strlen(repeat), nullptr, 10);
	return psprintf(
		"Go on with \"fanout resume %lld\", or start again after \"fanout drop %lld\"%s.",
		job, job, option("db") ? ", each with this --db" : "");
}

PGresult *
query_check(PGconn *conn, PGresult *result)
{
	const char *message, *detail, *hint, *code;

	if (is_success(result))
		return result;
	code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	if (!code)
		fail(EXIT_CONNECTION, "%s", PQerrorMessage(conn));

	message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	hint = hint_of(result);
	if (!hint && strcmp(code, UNDEFINED_TABLE) == 0)
		hint = missing_table_hint;
	fail(strncmp(code, "08", 2) == 0 || strncmp(code, "28", 2) == 0
			 ? EXIT_CONNECTION
			 : EXIT_REFUSED,
		 "%s%s\n%s\n%s", message, detail || hint ? "." : "",
		 detail ? detail : "", hint ? hint : "");
}

PGresult *
query_run(PGconn *conn, const char *sql, int count, const char *const *values)
{
	return query_check(conn, PQexecParams(conn, sql, count, nullptr, values,
										  nullptr, nullptr, 0));
}

PGresult *
query_try(PGconn *conn, const char *sql, int count, const char *const *values)
{
	PGresult *result =
		PQexecParams(conn, sql, count, nullptr, values, nullptr, nullptr, 0);

	if (is_success(result))
		return result;
	PQclear(result);
	return nullptr;
}

/* Does it succeed, and return a row? */
bool
query_finds(PGconn *conn, const char *sql, int count, const char *const *values)
{
	PGresult *result = query_try(conn, sql, count, values);
	bool found = PQntuples(result) > 0;

	PQclear(result);
	return found;
}

char *
query_value(PGconn *conn, const char *sql, int count, const char *const *values)
{
	PGresult *result = query_run(conn, sql, count, values);
	char *value = PQntuples(result) > 0 && !PQgetisnull(result, 0, 0)
					  ? pg_strdup(PQgetvalue(result, 0, 0))
					  : nullptr;

	PQclear(result);
	return value;
}

bool
query_is_true(PGconn *conn, const char *sql, int count,
			  const char *const *values)
{
	char *value = query_value(conn, sql, count, values);
	bool is_true = value && *value == 't';

	free(value);
	return is_true;
}

void
query_script(PGconn *conn, const char *sql)
{
	PQclear(query_check(conn, PQexec(conn, sql)));
}

static void
append_copy_value(PQExpBuffer line, const char *value)
{
	if (!value)
		appendPQExpBufferStr(line, "\\N");
	for (; value && *value; value++)
		if (strchr("\\\t\n\r", *value))
			appendPQExpBuffer(line, "\\%03o", *value);
		else
			appendPQExpBufferChar(line, *value);
}

/* An error shows at the end. */
void
query_copy_row(PGconn *conn, int count, const char *const *values)
{
	PQExpBufferData line;

	initPQExpBuffer(&line);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			appendPQExpBufferChar(&line, '\t');
		append_copy_value(&line, values[i]);
	}
	appendPQExpBufferChar(&line, '\n');
	PQputCopyData(conn, line.data, (int) line.len);
	termPQExpBuffer(&line);
}

void
query_copy_end(PGconn *conn)
{
	PGresult *result;

	if (PQputCopyEnd(conn, nullptr) < 0)
		query_check(conn, nullptr);
	while ((result = PQgetResult(conn)) != nullptr)
		PQclear(query_check(conn, result));
}

const char *
query_field(const PGresult *result, int row, const char *column)
{
	int number = PQfnumber(result, column);

	return PQgetisnull(result, row, number) ? nullptr
											: PQgetvalue(result, row, number);
}

static char *
escaped(PGconn *conn, char *text)
{
	if (!text)
		fail(EXIT_USAGE, "%s", PQerrorMessage(conn));
	return text;
}

char *
query_identifier(PGconn *conn, const char *name)
{
	return escaped(conn, PQescapeIdentifier(conn, name, strlen(name)));
}

char *
query_literal(PGconn *conn, const char *value)
{
	return escaped(conn, PQescapeLiteral(conn, value, strlen(value)));
}
