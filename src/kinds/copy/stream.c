/*
 * stream.c
 *		The rows of a query, here or on another server, as a stream.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/varlena.h"

#include "kinds/copy/stream.h"

typedef struct RemoteStream
{
	Stream stream;
	Remote *remote;
} RemoteStream;

typedef struct LocalStream
{
	Stream stream;
	QueryDesc *query; /* NULL when it is over */
	Encoder *encoder;
} LocalStream;

/* COPY's callback takes no argument, and one stream may be made of another. */
static Stream *parsed[2];

static bool
remote_fetch(Stream *stream)
{
	Remote *remote = ((RemoteStream *) stream)->remote;

	if ((stream->length = remote_read(remote, &stream->data)) >= 0)
		return true;
	remote_receive(remote);
	stream->rows = remote_count(remote);
	return false;
}

/* Between two rows, others set the snapshot and the memory context. */
static bool
local_fetch(Stream *stream)
{
	LocalStream *local = (LocalStream *) stream;
	QueryDesc *query = local->query;
	MemoryContext outer;
	TupleTableSlot *row;
	bool more;

	if (!query)
		return false;
	PushActiveSnapshot(query->snapshot);
	outer = MemoryContextSwitchTo(query->estate->es_query_cxt);
	row = ExecProcNode(query->planstate);
	MemoryContextSwitchTo(outer);
	more =
		encoder_write(local->encoder, TupIsNull(row) ? nullptr : row, stream);

	if (TupIsNull(row))
	{
		ExecutorFinish(query);
		ExecutorEnd(query);
		FreeQueryDesc(query);
		local->query = nullptr;
	}
	PopActiveSnapshot();
	return more;
}

static Stream *
local_open(Snapshot snapshot, const char *sql, bool binary)
{
	LocalStream *local = palloc0(sizeof(LocalStream));
	List *queries =
		pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(sql)), sql,
										   nullptr, 0, nullptr);
	PlannedStmt *plan;

	PushActiveSnapshot(snapshot ? snapshot : GetTransactionSnapshot());
	plan = pg_plan_query(linitial(queries), sql, 0, nullptr);
	local->query = CreateQueryDesc(plan, sql, GetActiveSnapshot(), nullptr,
								   None_Receiver, nullptr, nullptr, 0);
	ExecutorStart(local->query, 0);
	PopActiveSnapshot();

	local->stream = (Stream){.fetch = local_fetch, .binary = binary};
	local->encoder = encoder_create(local->query->tupDesc, binary);
	return &local->stream;
}

/* It must be read to its end. */
Stream *
stream_open(const Site *site, const char *query, bool binary)
{
	RemoteStream *remote;

	if (!site->server)
		return local_open(site->snapshot, query, binary);

	remote = palloc(sizeof(RemoteStream));
	*remote = (RemoteStream){{.fetch = remote_fetch, .binary = binary},
							 site_remote(site)};
	remote_query(remote->remote, psprintf("COPY (%s) TO STDOUT (FORMAT %s)",
										  query, binary ? "binary" : "text"));
	return &remote->stream;
}

/* Returns false at the end, having raised the source's error if that was the cause. */
bool
stream_next(Stream *stream)
{
	CHECK_FOR_INTERRUPTS();
	stream->ended = stream->ended || !stream->fetch(stream);
	return !stream->ended;
}

static int
stream_read(Stream *stream, char *buffer, int most)
{
	int filled = 0;

	while (filled < most && !stream->ended &&
		   (stream->length > 0 || stream_next(stream)))
	{
		int length = Min(stream->length, most - filled);

		memcpy(buffer + filled, stream->data, length);
		filled += length;
		stream->data += length;
		stream->length -= length;
	}
	return filled;
}

static int
read_first(void *buffer, int least, int most)
{
	return stream_read(parsed[0], buffer, most);
}

static int
read_second(void *buffer, int least, int most)
{
	return stream_read(parsed[1], buffer, most);
}

/* Hands the stream to COPY FROM, for these quoted columns.  "level" is 0 or 1. */
CopyFromState
stream_parse(Stream *stream, int level, Relation table, const List *columns)
{
	ParseState *parse = make_parsestate(nullptr);

	parsed[level] = stream;
	addRangeTableEntryForRelation(parse, table,
								  level == 0 ? RowExclusiveLock
											 : AccessShareLock,
								  nullptr, false, false);
	return BeginCopyFrom(
		parse, table, nullptr, nullptr, false,
		level == 0 ? read_first : read_second,
		textToQualifiedNameList(cstring_to_text(strings_join(columns, "."))),
		stream->binary
			? list_make1(
				  makeDefElem("format", (Node *) makeString("binary"), -1))
			: NIL);
}

Relation
table_open_named(const char *name, LOCKMODE mode)
{
	return table_open(DatumGetObjectId(
						  DirectFunctionCall1(regclassin,
											  CStringGetDatum(name))),
					  mode);
}
