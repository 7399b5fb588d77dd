/*
 * record.c
 *		A kind's structs as jsonb, for a job's spec or a task's arguments.
 *
 * A struct is an object, whose values are strings or arrays of objects.  Fields
 * go by name, so a later version may add some.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "engine/record.h"
#include "engine/site.h"

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, const char *text)
{
	JsonbValue value = {.type = jbvString,
						.val.string = {(int) strlen(text),
									   unconstify(char *, text)}};

	pushJsonbValue(state, token, &value);
}

/* NULL if there is nothing to keep. */
static const char *
field_format(const Field *field, const void *value)
{
	switch (field->type)
	{
		case FIELD_TEXT:
			return *(char *const *) value;
		case FIELD_LIST:
			return *(List *const *) value
					   ? strings_format(*(List *const *) value)
					   : nullptr;
		case FIELD_FLAG:
			return *(const bool *) value ? "true" : nullptr;
		case FIELD_INT:
			return *(const int64 *) value
					   ? psprintf(INT64_FORMAT, *(const int64 *) value)
					   : nullptr;
		case FIELD_NUMBER:
			return psprintf("%.0f", *(const double *) value);
		case FIELD_RECORDS:
			break;
	}
	return nullptr;
}

static JsonbValue *
push_record(JsonbParseState **state, const Record *record, const char *value)
{
	pushJsonbValue(state, WJB_BEGIN_OBJECT, nullptr);
	for (int i = 0; i < record->nfields; i++)
	{
		const Field *field = &record->fields[i];
		const char *text = field_format(field, value + field->offset);
		ListCell *cell;

		if (text || field->record)
			push_string(state, WJB_KEY, field->name);
		if (text)
			push_string(state, WJB_VALUE, text);
		if (!field->record)
			continue;

		pushJsonbValue(state, WJB_BEGIN_ARRAY, nullptr);
		foreach (cell, *(List *const *) (value + field->offset))
			push_record(state, field->record, lfirst(cell));
		pushJsonbValue(state, WJB_END_ARRAY, nullptr);
	}
	return pushJsonbValue(state, WJB_END_OBJECT, nullptr);
}

Jsonb *
record_pack(const Record *record, const void *value)
{
	JsonbParseState *state = nullptr;

	return JsonbValueToJsonb(push_record(&state, record, value));
}

static void *record_read(const Record *record, JsonbContainer *object);

static List *
records_read(const Record *record, JsonbContainer *array)
{
	List *list = NIL;

	for (uint32 i = 0; i < JsonContainerSize(array); i++)
		list = lappend(list, record_read(record,
										 getIthJsonbValueFromContainer(array, i)
											 ->val.binary.data));
	return list;
}

static void
field_parse(const Field *field, void *value, char *text)
{
	switch (field->type)
	{
		case FIELD_TEXT:
			*(char **) value = text;
			break;
		case FIELD_LIST:
			*(List **) value = strings_parse(text);
			break;
		case FIELD_FLAG:
			*(bool *) value = true;
			break;
		case FIELD_INT:
			*(int64 *) value = as_number(text);
			break;
		case FIELD_NUMBER:
			*(double *) value = strtod(text, nullptr);
			break;
		case FIELD_RECORDS:
			break;
	}
}

static void *
record_read(const Record *record, JsonbContainer *object)
{
	char *value = palloc0(record->size);

	for (int i = 0; JsonContainerIsObject(object) && i < record->nfields; i++)
	{
		const Field *field = &record->fields[i];
		JsonbValue found;

		if (!getKeyJsonValueFromContainer(object, field->name,
										  (int) strlen(field->name), &found))
			continue;
		if (found.type == jbvString)
			field_parse(field, value + field->offset,
						pnstrdup(found.val.string.val, found.val.string.len));
		else if (field->record)
			*(List **) (value + field->offset) =
				records_read(field->record, found.val.binary.data);
	}
	return value;
}

void *
record_unpack(const Record *record, Jsonb *packed)
{
	return record_read(record, &packed->root);
}

char *
record_format(const Record *record, const void *value)
{
	return JsonbToCString(nullptr, &record_pack(record, value)->root, 0);
}

void *
record_parse(const Record *record, const char *text)
{
	return record_unpack(record,
						 DatumGetJsonbP(
							 DirectFunctionCall1(jsonb_in,
												 CStringGetDatum(text))));
}
