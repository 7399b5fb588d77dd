/*
 * notice.c
 *		Standing in for the client that a worker does not have.
 *
 * As in a parallel worker, protocol messages go to functions of ours.  They
 * keep a task's notices, and the error that ends the process.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "libpq/libpq.h"
#include "mb/pg_wchar.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "engine/notice.h"

/* For one attempt */
constexpr int MAX_NOTICES = 100;
constexpr int MAX_NOTICE_BYTES = 4000;

static MemoryContext context;
static Datum notices[MAX_NOTICES + 1];
static int64 nnotices;
static Note last_error;

/* A field of a NoticeResponse or an ErrorResponse. */
static const char *
message_field(const char *fields, char type)
{
	for (; *fields; fields += strlen(fields) + 1)
		if (*fields == type)
			return fields + 1;
	return "";
}

static void
notice_keep(const char *fields)
{
	MemoryContext outer = MemoryContextSwitchTo(context);
	const char *message = message_field(fields, PG_DIAG_MESSAGE_PRIMARY);

	/* A task can SET client_encoding. */
	message = pg_client_to_server(message, (int) strlen(message));
	notices[nnotices] = CStringGetTextDatum(
		psprintf("%s: %.*s",
				 message_field(fields, PG_DIAG_SEVERITY_NONLOCALIZED),
				 pg_mbcliplen(message, (int) strlen(message), MAX_NOTICE_BYTES),
				 message));
	MemoryContextSwitchTo(outer);
}

static int
client_put_message(char type, const char *body, size_t length)
{
	if (type == 'E')
		note_set(&last_error,
				 sqlstate_pack(message_field(body, PG_DIAG_SQLSTATE)),
				 message_field(body, PG_DIAG_MESSAGE_PRIMARY));
	if (type == 'N' && nnotices < MAX_NOTICES)
		notice_keep(body);
	nnotices += type == 'N';
	return 0;
}

static void
client_put_message_noblock(char type, const char *body, size_t length)
{
	client_put_message(type, body, length);
}

static void
client_reset(void)
{
}

static int
client_flush(void)
{
	return 0;
}

static bool
client_is_send_pending(void)
{
	return false;
}

void
notice_redirect(void)
{
	static const PQcommMethods methods = {
		.comm_reset = client_reset,
		.flush = client_flush,
		.flush_if_writable = client_flush,
		.is_send_pending = client_is_send_pending,
		.putmessage = client_put_message,
		.putmessage_noblock = client_put_message_noblock,
	};

	context = AllocSetContextCreate(TopMemoryContext, "pg_fanout notices",
									ALLOCSET_SMALL_SIZES);
	PqCommMethods = &methods;
	whereToSendOutput = DestRemote;
	FrontendProtocol = PG_PROTOCOL_LATEST;
}

void
notice_reset(void)
{
	nnotices = 0;
	MemoryContextReset(context);
}

/* The notices since notice_reset, or NULL. */
ArrayType *
notice_collect(void)
{
	if (nnotices == 0)
		return nullptr;
	if (nnotices > MAX_NOTICES)
		notices[MAX_NOTICES] = CStringGetTextDatum(
			psprintf("and " INT64_FORMAT " more", nnotices - MAX_NOTICES));
	return construct_array(notices, (int) Min(nnotices, MAX_NOTICES + 1),
						   TEXTOID, -1, false, TYPALIGN_INT);
}

/* Only an error that nobody catches is sent to the client. */
const Note *
notice_last_error(void)
{
	return &last_error;
}
