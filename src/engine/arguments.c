/*
 * arguments.c
 *		A task's arguments: values in, text in the table, parameters out.
 *
 * Text survives a dump and an upgrade.
 * It is written and read under fixed settings, so that it means the same value
 * to every session.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"
#include "utils/xml.h"

#include "engine/arguments.h"
#include "engine/check.h"

typedef struct Converter
{
	Oid type;
	Oid io_param;
	FmgrInfo input;
	FmgrInfo output;
} Converter;

struct Codec
{
	int count;
	pg_tz *utc;
	bool needs_snapshot; /* input may run a query, as for a domain */
	bool needs_paths;	 /* search_path or lc_monetary matters */
	Converter converters[FLEXIBLE_ARRAY_MEMBER];
};

/* The settings that are plain variables, and so cheap to change. */
typedef struct Formats
{
	int date_style;
	int interval_style;
	int extra_float_digits;
	int xml_option;
	bool array_nulls;
	pg_tz *time_zone;
} Formats;

static Formats
formats_swap(Formats formats)
{
	Formats before = {DateStyle, IntervalStyle, extra_float_digits,
					  xmloption, Array_nulls,	session_timezone};

	DateStyle = formats.date_style;
	IntervalStyle = formats.interval_style;
	extra_float_digits = formats.extra_float_digits;
	xmloption = formats.xml_option;
	Array_nulls = formats.array_nulls;
	session_timezone = formats.time_zone;
	return before;
}

static void
codec_convert(Codec *codec, void (*convert)(Codec *, void *), void *arg)
{
	int nest_level = codec->needs_paths ? NewGUCNestLevel() : 0;
	Formats before;

	if (nest_level)
	{
		set_config_option("search_path", "pg_catalog", PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
		set_config_option("lc_monetary", "C", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	}
	before = formats_swap((Formats){USE_ISO_DATES, INTSTYLE_POSTGRES, 1,
									XMLOPTION_CONTENT, true, codec->utc});
	PG_TRY();
	{
		convert(codec, arg);
	}
	PG_FINALLY();
	{
		formats_swap(before);
	}
	PG_END_TRY();
	if (nest_level)
		AtEOXact_GUC(true, nest_level);
}

/* Does the type pass the test, or one that it is made of?  Domains are seen through. */
bool
type_contains(Oid type, bool (*test)(Oid type))
{
	type = getBaseType(type);
	if (type_is_array(type))
		return type_contains(get_element_type(type), test);

	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < desc->natts; i++)
			if (!TupleDescAttr(desc, i)->attisdropped &&
				type_contains(TupleDescAttr(desc, i)->atttypid, test))
				return true;
	}
	return test(type);
}

static bool
type_needs_paths(Oid type)
{
	return type == MONEYOID || type == REGCLASSOID || type == REGTYPEOID ||
		   type == REGPROCOID || type == REGPROCEDUREOID ||
		   type == REGOPEROID || type == REGOPERATOROID ||
		   type == REGCONFIGOID || type == REGDICTIONARYOID ||
		   type == REGCOLLATIONOID;
}

static uint32
shape_add(uint32 shape, Oid type)
{
	TypeCacheEntry *entry;
	TupleDesc desc;

	if (type < FirstGenbkiObjectId)
		return shape;
	entry = lookup_type_cache(type, TYPECACHE_DOMAIN_BASE_INFO);
	if (entry->typtype == TYPTYPE_DOMAIN)
		return shape_add(shape, entry->domainBaseType);
	if (entry->typtype != TYPTYPE_COMPOSITE)
		return shape_add(shape, entry->typelem);

	desc = lookup_rowtype_tupdesc(type, -1);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attisdropped)
			continue;
		shape = hash_combine(shape, string_hash(NameStr(column->attname),
												NAMEDATALEN));
		shape = shape_add(shape, column->atttypid);
	}
	ReleaseTupleDesc(desc);
	return shape;
}

/*
 * A hash of the column names in the job's types, or 0 if they have none.  A row's text
 * goes by position, so it would be misread once one column has been dropped and
 * another added.  Names are all that a dump keeps to tell.
 */
int32
arguments_shape(const Job *job)
{
	uint32 shape = 0;

	for (int i = 0; i < job_count_params(job); i++)
		shape = shape_add(shape, job_param_types(job)[i]);
	return (int32) shape;
}

void
arguments_require_fit(const Job *job, const Task *task)
{
	if (arguments_shape(job) != task->shape)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"the row type of the task's arguments has other columns now"),
			errhint(
				"Change it back and retry the task, or skip it and submit the values in its label anew."));
}

/* For a job's "types".  Refuses types that cannot be arguments. */
ArrayType *
arguments_types(const Oid *types, int count)
{
	Datum *items = palloc(count * sizeof(Datum));

	if (count > MAX_ARGUMENTS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_ARGUMENTS),
				errmsg("a task cannot have more than %d arguments",
					   MAX_ARGUMENTS));
	for (int i = 0; i < count; i++)
	{
		check_type(types[i]);
		items[i] = ObjectIdGetDatum(types[i]);
	}
	if (count == 0)
		return nullptr;
	return construct_array(items, count, REGTYPEOID, sizeof(Oid), true,
						   TYPALIGN_INT);
}

/* Lives in the current memory context. */
Codec *
arguments_codec(const Job *job)
{
	const Oid *types = job_param_types(job);
	int count = job_count_params(job);
	Codec *codec =
		palloc0(offsetof(Codec, converters) + count * sizeof(Converter));

	codec->count = count;
	codec->utc = pg_tzset("GMT");
	for (int i = 0; i < count; i++)
	{
		Converter *converter = &codec->converters[i];
		Oid function;
		bool varlena;

		check_type(types[i]);
		converter->type = types[i];
		getTypeInputInfo(types[i], &function, &converter->io_param);
		fmgr_info(function, &converter->input);
		getTypeOutputInfo(types[i], &function, &varlena);
		fmgr_info(function, &converter->output);
		codec->needs_snapshot |= types[i] >= FirstGenbkiObjectId;
		codec->needs_paths |= type_contains(types[i], type_needs_paths);
	}
	return codec;
}

/* A NULL pointer is a NULL element. */
ArrayType *
arguments_from_strings(const char *const *strings, int count)
{
	Datum *texts = palloc(count * sizeof(Datum));
	bool *nulls = palloc(count);
	int first = 1;

	for (int i = 0; i < count; i++)
	{
		nulls[i] = !strings[i];
		texts[i] = nulls[i] ? 0 : CStringGetTextDatum(strings[i]);
	}
	return construct_md_array(texts, nulls, 1, &count, &first, TEXTOID, -1,
							  false, TYPALIGN_INT);
}

char **
arguments_to_strings(ArrayType *args)
{
	char **strings;
	Datum *texts;
	bool *nulls;
	int count;

	deconstruct_array(args, TEXTOID, -1, false, TYPALIGN_INT, &texts, &nulls,
					  &count);
	strings = palloc(count * sizeof(char *));
	for (int i = 0; i < count; i++)
		strings[i] = nulls[i] ? nullptr : TextDatumGetCString(texts[i]);
	return strings;
}

typedef struct Packing
{
	const Datum *values;
	const bool *nulls;
	const char **strings;
} Packing;

static void
codec_write(Codec *codec, void *arg)
{
	Packing *packing = arg;

	for (int i = 0; i < codec->count; i++)
		if (!packing->nulls[i])
			packing->strings[i] =
				OutputFunctionCall(&codec->converters[i].output,
								   packing->values[i]);
}

ArrayType *
arguments_pack(Codec *codec, const Datum *values, const bool *nulls)
{
	Packing packing = {values, nulls, palloc0(codec->count * sizeof(char *))};

	if (codec->count == 0)
		return nullptr;
	codec_convert(codec, codec_write, &packing);
	return arguments_from_strings(packing.strings, codec->count);
}

typedef struct Unpacking
{
	char **strings;
	ParamListInfo params;
} Unpacking;

static void
codec_read(Codec *codec, void *arg)
{
	Unpacking *unpacking = arg;

	for (int i = 0; i < codec->count; i++)
	{
		Converter *converter = &codec->converters[i];
		char *string = unpacking->strings[i];

		unpacking->params->params[i] =
			(ParamExternData){string
								  ? InputFunctionCall(&converter->input, string,
													  converter->io_param, -1)
								  : 0,
							  !string, PARAM_FLAG_CONST, converter->type};
	}
}

ParamListInfo
arguments_unpack(Codec *codec, ArrayType *args)
{
	Unpacking unpacking;

	if (!args)
		return nullptr;
	if (ARR_DIMS(args)[0] != codec->count)
		elog(ERROR, "task has %d arguments, not %d", ARR_DIMS(args)[0],
			 codec->count);
	unpacking =
		(Unpacking){arguments_to_strings(args), makeParamList(codec->count)};

	if (codec->needs_snapshot)
		PushActiveSnapshot(store_snapshot());
	codec_convert(codec, codec_read, &unpacking);
	if (codec->needs_snapshot)
		PopActiveSnapshot();
	return unpacking.params;
}

/* In a worker, whose job's types never change. */
ParamListInfo
arguments_of(const Job *job, const Task *task)
{
	static Codec *codec;

	if (!codec)
	{
		MemoryContext context =
			AllocSetContextCreate(CurrentMemoryContext, "pg_fanout codec",
								  ALLOCSET_SMALL_SIZES);
		MemoryContext outer = MemoryContextSwitchTo(context);

		codec = arguments_codec(job);
		MemoryContextSwitchTo(outer);
		MemoryContextSetParent(context, TopMemoryContext);
	}
	return arguments_unpack(codec, task->args);
}

/* One argument by itself, or several as a list in parentheses. */
char *
arguments_label(ArrayType *args)
{
	int count = array_count(args);
	StringInfoData label;
	char **strings;

	if (count == 0)
		return nullptr;
	strings = arguments_to_strings(args);
	initStringInfo(&label);
	for (int i = 0; i < count; i++)
		appendStringInfo(&label, "%s%s", i > 0 ? ", " : "",
						 strings[i] ? strings[i] : "NULL");
	return count > 1 ? psprintf("(%s)", label.data) : label.data;
}
