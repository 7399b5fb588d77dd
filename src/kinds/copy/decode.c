/*
 * decode.c
 *		Reading rows in COPY's binary format.
 *
 * COPY copies each value twice and calls a function for it.  Here, values of the
 * commonest types are taken from where they lie.  That is done only for one that
 * is plainly valid: any other goes to its type's receive function, so the rows
 * and the errors are COPY's.  The bytes are a peer's, and are not trusted.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "compat.h"
#include "kinds/copy/decode.h"

const char binary_header[] = "PGCOPY\n\377\r\n";

typedef enum Form
{
	FORM_OTHER,
	FORM_BOOL,
	FORM_16,
	FORM_32,
	FORM_64,
	FORM_DATE,
	FORM_TIMESTAMP,
	FORM_UUID,
	FORM_BYTES,
	FORM_TEXT,
	FORM_PADDED
} Form;

typedef struct Column
{
	Form form;
	int index;	   /* in the row */
	int32 longest; /* bytes of a text that certainly fits */
	bool packable;
	const char *name;
	int32 typmod;
	Oid io_param;
	FmgrInfo receive;
} Column;

struct Decoder
{
	bool begun;
	bool ended;
	int encoding;
	const Column *current;
	int ncolumns;
	Column columns[FLEXIBLE_ARRAY_MEMBER];
};

static Form
form_of(Oid type, int32 typmod)
{
	switch (type)
	{
		case BOOLOID:
			return FORM_BOOL;
		case INT2OID:
			return FORM_16;
		case INT4OID:
		case FLOAT4OID:
		case OIDOID:
			return FORM_32;
		case INT8OID:
		case FLOAT8OID:
			return FLOAT8PASSBYVAL ? FORM_64 : FORM_OTHER;
		case DATEOID:
			return FORM_DATE;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return typmod < 0 || typmod == MAX_TIMESTAMP_PRECISION
					   ? FORM_TIMESTAMP
					   : FORM_OTHER;
		case UUIDOID:
			return FORM_UUID;
		case BYTEAOID:
			return FORM_BYTES;
		case TEXTOID:
		case VARCHAROID:
			return FORM_TEXT;
		case BPCHAROID:
			return FORM_PADDED;
		default:
			return FORM_OTHER;
	}
}

/* For a stream of these columns of a table. */
Decoder *
decoder_create(TupleDesc desc, const List *attnums)
{
	Decoder *decoder =
		palloc0(sizeof(Decoder) + list_length(attnums) * sizeof(Column));

	decoder->encoding = GetDatabaseEncoding();
	decoder->ncolumns = list_length(attnums);
	for (int i = 0; i < decoder->ncolumns; i++)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(desc, list_nth_int(attnums, i) - 1);
		Column *column = &decoder->columns[i];
		Oid receive;

		*column =
			(Column){.form = form_of(attribute->atttypid, attribute->atttypmod),
					 .index = attribute->attnum - 1,
					 .longest = attribute->atttypmod >= VARHDRSZ
									? attribute->atttypmod - VARHDRSZ
									: PG_INT32_MAX,
					 .packable = attribute->attstorage != TYPSTORAGE_PLAIN,
					 .name = NameStr(attribute->attname),
					 .typmod = attribute->atttypmod};
		getTypeBinaryInputInfo(attribute->atttypid, &receive,
							   &column->io_param);
		fmgr_info(receive, &column->receive);
	}
	return decoder;
}

static inline int16
read_16(const char *data)
{
	uint16 value;

	memcpy(&value, data, sizeof(value));
	return (int16) pg_ntoh16(value);
}

static inline int32
read_32(const char *data)
{
	uint32 value;

	memcpy(&value, data, sizeof(value));
	return (int32) pg_ntoh32(value);
}

static inline int64
read_64(const char *data)
{
	uint64 value;

	memcpy(&value, data, sizeof(value));
	return (int64) pg_ntoh64(value);
}

static inline bool
is_ascii(const char *data, int32 length)
{
	for (int32 i = 0; i < length; i++)
		if (data[i] == '\0' || IS_HIGHBIT_SET(data[i]))
			return false;
	return true;
}

/* A short value's header takes the place of the last byte of its length. */
static inline Datum
varlena_at(const Column *column, char *data, int32 length)
{
	struct varlena *value;

	if (column->packable && length + VARHDRSZ_SHORT <= VARATT_SHORT_MAX)
	{
		SET_VARSIZE_SHORT(data - VARHDRSZ_SHORT, length + VARHDRSZ_SHORT);
		return PointerGetDatum(data - VARHDRSZ_SHORT);
	}
	value = palloc(VARHDRSZ + (Size) length);
	SET_VARSIZE(value, VARHDRSZ + length);
	memcpy(VARDATA(value), data, length);
	return PointerGetDatum(value);
}

static Datum
value_receive(Column *column, char *data, int32 length)
{
	StringInfoData buffer = {.data = data, .len = length, .maxlen = length + 1};
	char following = data[length];
	Datum value;

	data[length] = '\0';
	value = ReceiveFunctionCall(&column->receive, &buffer, column->io_param,
								column->typmod);
	data[length] = following;
	if (buffer.cursor != length)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("incorrect binary data format"));
	return value;
}

static inline Datum
value_read(const Decoder *decoder, Column *column, char *data, int32 length)
{
	switch (column->form)
	{
		case FORM_BOOL:
			if (length == 1)
				return BoolGetDatum(data[0] != 0);
			break;
		case FORM_16:
			if (length == 2)
				return Int16GetDatum(read_16(data));
			break;
		case FORM_32:
			if (length == 4)
				return Int32GetDatum(read_32(data));
			break;
		case FORM_64:
			if (length == 8)
				return Int64GetDatum(read_64(data));
			break;
		case FORM_DATE:
			if (length == 4 && IS_VALID_DATE(read_32(data)))
				return DateADTGetDatum(read_32(data));
			break;
		case FORM_TIMESTAMP:
			if (length == 8 && IS_VALID_TIMESTAMP(read_64(data)))
				return TimestampGetDatum(read_64(data));
			break;
		case FORM_UUID:
			if (length == UUID_LEN)
				return PointerGetDatum(data);
			break;
		case FORM_BYTES:
			return varlena_at(column, data, length);
		case FORM_TEXT:
			if (length <= column->longest &&
				pg_encoding_verifymbstr(decoder->encoding, data, length) ==
					length)
				return varlena_at(column, data, length);
			break;
		case FORM_PADDED:
			if (length == column->longest && is_ascii(data, length))
				return varlena_at(column, data, length);
			break;
		case FORM_OTHER:
			break;
	}
	return value_receive(column, data, length);
}

[[noreturn]] static void
refuse_format(const char *message)
{
	ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
			errmsg_internal("%s", message));
}

/* Returns where they end. */
static char *
fields_read(Decoder *decoder, char *data, const char *end, TupleTableSlot *row)
{
	for (Column *column = decoder->columns;
		 column < decoder->columns + decoder->ncolumns; column++)
	{
		int32 length;

		decoder->current = column;
		if (end - data < 4)
			refuse_format("unexpected EOF in COPY data");
		length = read_32(data);
		data += 4;
		if (length < -1)
			refuse_format("invalid field size");
		if (length > end - data)
			refuse_format("unexpected EOF in COPY data");

		/* A domain may have something to say about NULL. */
		row->tts_isnull[column->index] = length < 0;
		if (length >= 0)
		{
			row->tts_values[column->index] =
				value_read(decoder, column, data, length);
			data += length;
		}
		else if (!column->receive.fn_strict)
			ReceiveFunctionCall(&column->receive, nullptr, column->io_param,
								column->typmod);
	}
	decoder->current = nullptr;
	return data;
}

/*
 * Reads one message, and returns false if it holds no row.  The row points into
 * the message, which is written to, and so is the byte after it.
 */
bool
decoder_read(Decoder *decoder, char *data, int length, TupleTableSlot *row)
{
	const char *end = data + length;
	int count;

	if (decoder->ended)
		refuse_format("received copy data after EOF marker");
	if (!decoder->begun)
	{
		if (length < (int) sizeof(binary_header) ||
			memcmp(data, binary_header, sizeof(binary_header)) != 0)
			refuse_format("COPY file signature not recognized");
		data += sizeof(binary_header);
		decoder->begun = true;
	}
	if (data == end)
		return false;
	if (end - data < 2)
		refuse_format("unexpected EOF in COPY data");

	count = read_16(data);
	decoder->ended = count == -1;
	if (decoder->ended && data + 2 < end)
		refuse_format("received copy data after EOF marker");
	if (decoder->ended)
		return false;
	if (count != decoder->ncolumns)
		refuse_format(psprintf("row field count is %d, expected %d", count,
							   decoder->ncolumns));

	ExecClearTuple(row);
	if (fields_read(decoder, data + 2, end, row) != end)
		refuse_format("extra data after last expected column");
	ExecStoreVirtualTuple(row);
	return true;
}

/* The one that is being read, or NULL. */
const char *
decoder_column(const Decoder *decoder)
{
	return decoder->current ? decoder->current->name : nullptr;
}
