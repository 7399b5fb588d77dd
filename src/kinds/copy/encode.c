/*
 * encode.c
 *		Writing rows in COPY's formats.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "kinds/copy/decode.h"
#include "kinds/copy/stream.h"

struct Encoder
{
	bool binary;
	MemoryContext scratch;
	StringInfoData message;
	List *columns; /* their indexes in a row */
	FmgrInfo *functions;
};

/* Dropped and generated columns are left out. */
Encoder *
encoder_create(TupleDesc desc, bool binary)
{
	Encoder *encoder = palloc0(sizeof(Encoder));

	encoder->binary = binary;
	encoder->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout row",
							  ALLOCSET_DEFAULT_SIZES);
	encoder->functions = palloc(desc->natts * sizeof(FmgrInfo));
	initStringInfo(&encoder->message);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Oid function;
		bool varlena;

		if (attribute->attisdropped || attribute->attgenerated)
			continue;
		(binary ? getTypeBinaryOutputInfo
				: getTypeOutputInfo)(attribute->atttypid, &function, &varlena);
		fmgr_info(function, &encoder->functions[i]);
		encoder->columns = lappend_int(encoder->columns, i);
	}
	return encoder;
}

static void
append_binary(StringInfo message, FmgrInfo *function, Datum value, bool null)
{
	bytea *bytes = null ? nullptr : SendFunctionCall(function, value);

	pq_sendint32(message, bytes ? VARSIZE(bytes) - VARHDRSZ : (uint32) -1);
	if (bytes)
		appendBinaryStringInfo(message, VARDATA(bytes),
							   (int) VARSIZE(bytes) - VARHDRSZ);
}

/* No server's encoding has an ASCII byte inside a character. */
static void
append_text(StringInfo message, FmgrInfo *function, Datum value, bool null)
{
	if (null)
		appendStringInfoString(message, "\\N");
	for (const char *text = null ? "" : OutputFunctionCall(function, value);
		 *text;)
	{
		size_t plain = strcspn(text, "\\\n\r\t");

		appendBinaryStringInfo(message, text, (int) plain);
		text += plain;
		if (!*text)
			break;
		appendStringInfoString(message, *text == '\n'	? "\\n"
										: *text == '\r' ? "\\r"
										: *text == '\t' ? "\\t"
														: "\\\\");
		text++;
	}
	appendStringInfoChar(message, '\t');
}

/*
 * Makes the row the stream's message; or with NULL, what follows the last row.
 * Returns false if that is nothing.
 */
bool
encoder_write(Encoder *encoder, TupleTableSlot *row, Stream *stream)
{
	MemoryContext outer = MemoryContextSwitchTo(encoder->scratch);
	StringInfo message = &encoder->message;
	ListCell *cell;

	resetStringInfo(message);
	if (encoder->binary && stream->rows == 0)
		appendBinaryStringInfo(message, binary_header, sizeof(binary_header));
	if (encoder->binary)
		pq_sendint16(message,
					 row ? list_length(encoder->columns) : (uint16) -1);

	if (row)
		slot_getallattrs(row);
	foreach (cell, row ? encoder->columns : NIL)
	{
		int i = lfirst_int(cell);

		(encoder->binary ? append_binary
						 : append_text)(message, &encoder->functions[i],
										row->tts_values[i], row->tts_isnull[i]);
	}
	if (row && !encoder->binary)
		message->data[message->len - 1] = '\n';
	MemoryContextSwitchTo(outer);
	MemoryContextReset(encoder->scratch);

	stream->rows += row != nullptr;
	stream->data = message->data;
	stream->length = message->len;
	return message->len > 0;
}
