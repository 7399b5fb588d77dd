/*
 * load.c
 *		Putting a stream into a table.
 *
 * PostgreSQL's own COPY FROM does it, unless the table is here and nothing could
 * tell the difference from decode.c and a batch.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/varlena.h"

#include "compat.h"
#include "kinds/copy/decode.h"
#include "kinds/copy/stream.h"
#include "kinds/copy/target.h"
#include "ranges/batch.h"

constexpr int MESSAGE_BYTES = 64 * 1024;

typedef struct Position
{
	Relation table;
	const Decoder *decoder;
	int64 row;
} Position;

static int64
load_ordinary(Stream *stream, Relation table, const List *columns)
{
	CopyFromState copy = stream_parse(stream, 0, table, columns);
	uint64 rows = CopyFrom(copy);

	EndCopyFrom(copy);
	return (int64) rows;
}

static void
position_report(void *arg)
{
	const Position *position = arg;
	const char *column = decoder_column(position->decoder);

	errcontext("COPY %s, line " INT64_FORMAT "%s%s",
			   RelationGetRelationName(position->table), position->row + 1,
			   column ? ", column " : "", column ? column : "");
}

static int64
load_directly(Stream *stream, Relation table, const List *attnums)
{
	EState *estate = CreateExecutorState();
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *row =
		ExecInitExtraTupleSlot(estate, RelationGetDescr(table), &TTSOpsVirtual);
	Decoder *decoder = decoder_create(RelationGetDescr(table), attnums);
	Position position = {table, decoder, 0};
	ErrorContextCallback callback = {error_context_stack, position_report,
									 &position};
	MemoryContext outer;
	Batch *batch;

	estate->es_output_cid = GetCurrentCommandId(true);
	InitResultRelInfo(target, table, 0, nullptr, 0);
	batch = batch_begin(estate, target);
	ExecStoreAllNullTuple(row);

	error_context_stack = &callback;
	outer = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	while (stream_next(stream))
	{
		if (!decoder_read(decoder, stream->data, stream->length, row))
			continue;
		batch_add(batch, row);
		position.row++;
		ResetPerTupleExprContext(estate);
	}
	MemoryContextSwitchTo(outer);
	batch_end(batch);
	error_context_stack = callback.previous;

	ExecCloseIndices(target);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
	return position.row;
}

static bool
is_every_column(Relation table, const List *attnums)
{
	int count = 0;

	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
		count += !TupleDescAttr(RelationGetDescr(table), i)->attisdropped;
	return count == list_length(attnums);
}

/* What the COPY command checks before it gets to work. */
static void
table_require_insert(Relation table, const List *attnums)
{
	Oid relid = RelationGetRelid(table);
	ListCell *cell;

	if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		foreach (cell, attnums)
			if (pg_attribute_aclcheck(relid, (AttrNumber) lfirst_int(cell),
									  GetUserId(), ACL_INSERT) != ACLCHECK_OK)
				aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE,
							   RelationGetRelationName(table));
	if (check_enable_rls(relid, InvalidOid, false) == RLS_ENABLED)
		target_refuse_secured(RelationGetRelationName(table));
}

/* Only a trigger may drop a row. */
static int64
stream_require_all(Stream *stream, const Transfer *transfer, int64 rows)
{
	if (stream_next(stream) ||
		(rows != stream->rows && !transfer->has_triggers))
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("the source did not send as many rows as it counted"));
	return rows;
}

int64
load_stream(Stream *stream, const Transfer *transfer)
{
	Relation table =
		table_open_named(transfer_table(transfer), RowExclusiveLock);
	List *attnums = CopyGetAttnums(RelationGetDescr(table), table,
								   textToQualifiedNameList(cstring_to_text(
									   strings_join(transfer->columns, "."))));
	int64 rows;

	table_require_insert(table, attnums);
	rows =
		stream->binary && batch_suits(table) && is_every_column(table, attnums)
			? load_directly(stream, table, attnums)
			: load_ordinary(stream, table, transfer->columns);
	table_close(table, NoLock);
	return stream_require_all(stream, transfer, rows);
}

/* Rows go in large messages, which cost the other server less. */
int64
send_stream(Stream *stream, const Site *site, const Transfer *transfer)
{
	Remote *remote = site_remote(site);
	StringInfoData message;

	initStringInfo(&message);
	remote_query(remote,
				 psprintf("%sCOPY %s (%s) FROM STDIN (FORMAT %s)",
						  site_preamble(site, false), transfer_table(transfer),
						  strings_join(transfer->columns, ", "),
						  stream->binary ? "binary" : "text"));
	for (bool more = true; more;)
	{
		more = stream_next(stream);
		if (!more || message.len + stream->length > MESSAGE_BYTES)
		{
			remote_write(remote, message.data, message.len);
			resetStringInfo(&message);
		}
		if (more && stream->length > MESSAGE_BYTES)
			remote_write(remote, stream->data, stream->length);
		else if (more)
			appendBinaryStringInfoNT(&message, stream->data, stream->length);
	}
	remote_write_end(remote);
	return stream_require_all(stream, transfer, remote_count(remote));
}
