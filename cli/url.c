/*
 * url.c
 *		Connecting to what the user has named.
 *
 * libpq's messages quote the parts of a URL that it cannot understand, and in a
 * mistyped one those may be the password.  So we look at it first.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/string.h"
#include "pqexpbuffer.h"

#include "fail.h"
#include "text.h"
#include "url.h"

static bool
has_scheme(const char *url)
{
	return strncmp(url, "postgresql://", strlen("postgresql://")) == 0 ||
		   strncmp(url, "postgres://", strlen("postgres://")) == 0;
}

static bool
is_database_name(const char *url)
{
	return !has_scheme(url) && !strchr(url, '=');
}

/*
 * libpq takes the first @ before any / for the end of the password.  If there is
 * another, or that one is in a parameter, what it takes for the host, port or
 * database may be part of a password.
 */
static bool
has_stray_at_sign(const char *url)
{
	const char *rest = strstr(url, "://") + strlen("://");
	const char *last = strrchr(rest, '@');
	const char *parameter = strstr(rest, "password=");

	return last && (last != strpbrk(rest, "@/") ||
					(parameter && parameter < last && strchr(rest, '?')));
}

/* Signs that a value holds a piece of a URL that was not meant for it. */
static bool
is_miscut(const PQconninfoOption *option)
{
	const char *value = option->val;

	if (!value || !*value)
		return false;
	if (strcmp(option->keyword, "host") == 0)
		return !strchr("@/", *value) && strchr(value, '@');
	if (strcmp(option->keyword, "dbname") == 0)
		return strchr(value, '@') && strpbrk(value, "/:");
	return strcmp(option->keyword, "port") == 0 &&
		   value[strspn(value, "0123456789, ")];
}

static void
url_check(const char *url, const char *flag)
{
	char *error = nullptr;
	PQconninfoOption *parsed;

	if (!has_scheme(url) && strcspn(url, ":@") < strcspn(url, "="))
		fail(EXIT_USAGE, "%s: a URL must begin with postgresql://", flag);
	if (is_database_name(url))
		return;
	if (has_scheme(url) && has_stray_at_sign(url))
		fail(
			EXIT_USAGE,
			"%s: the URL is ambiguous; within a password or any other part, write @ as %%40 and / as %%2F",
			flag);
	if (!(parsed = PQconninfoParse(url, &error)))
		fail(EXIT_USAGE, "%s: the URL is malformed: %.*s", flag,
			 error ? (int) strcspn(error,
								   strpbrk(url, "@") || strstr(url, "password")
									   ? ":\""
									   : "")
				   : 0,
			 error ? error : "");
	for (PQconninfoOption *option = parsed; option->keyword; option++)
		if (is_miscut(option))
			fail(
				EXIT_USAGE,
				"%s: the URL's %s is malformed; in a password, write @ as %%40 and / as %%2F",
				flag, option->keyword);
	PQconninfoFree(parsed);
}

static void
notice_receive(void *unused, const PGresult *notice)
{
	const char *severity =
		PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (severity && strcmp(severity, "WARNING") == 0)
		complain("warning: %s",
				 PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
}

/* One silent attempt, which may have failed. */
PGconn *
url_attempt(const char *url, const char *password)
{
	/* What comes before the URL is only a default. */
	const char *keywords[] = {"connect_timeout", "dbname",
							  "password",		 "fallback_application_name",
							  "client_encoding", nullptr};
	const char *values[] = {getenv("PGCONNECT_TIMEOUT") ? nullptr : "10",
							url,
							password,
							"fanout",
							"UTF8",
							nullptr};
	PGconn *conn = PQconnectdbParams(keywords, values, true);

	PQsetNoticeReceiver(conn, notice_receive, nullptr);
	return conn;
}

/*
 * Complains and returns NULL if it cannot connect.  The flag names the URL, and
 * "place" is where on the command line a password could go.
 */
PGconn *
url_try(const char *url, const char *flag, const char *place)
{
	PGconn *conn;

	url_check(url, flag);
	conn = url_attempt(url, nullptr);
	if (PQstatus(conn) != CONNECTION_OK && PQconnectionNeedsPassword(conn) &&
		isatty(STDIN_FILENO))
	{
		char *prompt = psprintf("Password for user %s at %s: ", PQuser(conn),
								PQhost(conn));

		PQfinish(conn);
		conn = url_attempt(url, simple_prompt(text_safe(prompt), false));
	}
	if (PQstatus(conn) == CONNECTION_OK)
		return conn;

	if (PQconnectionNeedsPassword(conn))
		complain(
			"%s: user \"%s\" at \"%s\" needs a password: give it in PGPASSWORD, ~/.pgpass or %s",
			flag, PQuser(conn), PQhost(conn), place);
	else
		complain("%s: %.*s", flag, (int) strcspn(PQerrorMessage(conn), "\n"),
				 PQerrorMessage(conn));
	PQfinish(conn);
	return nullptr;
}

PGconn *
url_connect(const char *url, const char *flag)
{
	PGconn *conn = url_try(url, flag, "the URL");

	if (!conn)
		quit(EXIT_CONNECTION);
	return conn;
}

bool
url_option_is_secret(const PQconninfoOption *option)
{
	return strchr(option->dispchar, '*') || strstr(option->keyword, "_key");
}

/* For a URL that has been connected to. */
char *
url_without_secrets(const char *url)
{
	PQconninfoOption *parsed;
	PQExpBufferData text;

	if (is_database_name(url))
		return pg_strdup(url);
	parsed = PQconninfoParse(url, nullptr);
	initPQExpBuffer(&text);
	for (PQconninfoOption *option = parsed; option->keyword; option++)
		if (option->val && !url_option_is_secret(option))
			appendPQExpBuffer(&text, "%s%s=%s", text.len > 0 ? " " : "",
							  option->keyword,
							  text_quote(option->val, *option->val ? 0 : '\'',
										 " '\t\n"));
	PQconninfoFree(parsed);
	return text.data;
}
