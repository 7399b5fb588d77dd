/*
 * coerce.c
 *		Coercing a request's arguments, as a function call would.
 *
 * The parser cannot do it, since it does not know the queue.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "kinds/queue/queue.h"

/* A call site keeps a List of these in its fn_extra. */
typedef struct Cast
{
	Oid from;
	Oid to;
	int32 typmod;
	ExprState *state;
	ExprContext *context;
} Cast;

static Datum coerce_value(FmgrInfo *caller, Datum value, bool *null, Oid from,
						  Oid to, int32 typmod, int position);

static void
refuse_type(Oid from, Oid to, int position)
{
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("cannot coerce type %s to %s, in argument %d of the request",
				   format_type_be(from), format_type_be(to), position),
			errhint("You might need to add an explicit type cast."));
}

static Cast *
cast_get(FmgrInfo *caller, Oid from, Oid to, int32 typmod, int position)
{
	MemoryContext outer;
	CaseTestExpr *input;
	Node *expression;
	ListCell *cell;
	Cast *cast;

	foreach (cell, (List *) caller->fn_extra)
	{
		cast = lfirst(cell);
		if (cast->from == from && cast->to == to && cast->typmod == typmod)
			return cast;
	}

	outer = MemoryContextSwitchTo(caller->fn_mcxt);
	input = makeNode(CaseTestExpr);
	input->typeId = from;
	input->typeMod = -1;
	input->collation = get_typcollation(from);
	expression =
		coerce_to_target_type(nullptr, (Node *) input, from, to, typmod,
							  COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1);
	if (!expression)
		refuse_type(from, to, position);
	assign_expr_collations(nullptr, expression);
	fix_opfuncids(expression);

	cast = palloc(sizeof(Cast));
	*cast = (Cast){from, to, typmod, ExecInitExpr((Expr *) expression, nullptr),
				   CreateStandaloneExprContext()};
	caller->fn_extra = lappend(caller->fn_extra, cast);
	MemoryContextSwitchTo(outer);
	return cast;
}

static Datum
coerce_literal(Datum value, bool null, Oid to, int32 typmod)
{
	Oid function;
	Oid io_param;

	getTypeInputInfo(to, &function, &io_param);
	return OidInputFunctionCall(function,
								null ? nullptr : DatumGetCString(value),
								io_param, typmod);
}

/* Moves to the next column that was not dropped.  Returns false at the end. */
static bool
next_column(TupleDesc desc, int *column)
{
	do
		(*column)++;
	while (*column < desc->natts && TupleDescAttr(desc, *column)->attisdropped);
	return *column < desc->natts;
}

/* ROW(...), field by field. */
static Datum
coerce_record(FmgrInfo *caller, Datum value, Oid to, int position)
{
	HeapTupleHeader record = DatumGetHeapTupleHeader(value);
	TupleDesc source = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(record),
											  HeapTupleHeaderGetTypMod(record));
	TupleDesc target = lookup_rowtype_tupdesc(to, -1);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(record),
						   .t_data = record};
	Datum *values = palloc0(target->natts * sizeof(Datum));
	bool *nulls = memset(palloc(target->natts), true, target->natts);
	int in = -1;
	int out = -1;

	for (;;)
	{
		bool more = next_column(source, &in);
		Form_pg_attribute column;

		if (more != next_column(target, &out))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("argument %d of the request has too %s fields for "
						   "type %s",
						   position, more ? "many" : "few",
						   format_type_be(to)));
		if (!more)
			break;
		column = TupleDescAttr(target, out);
		values[out] = heap_getattr(&tuple, in + 1, source, &nulls[out]);
		values[out] =
			coerce_value(caller, values[out], &nulls[out],
						 TupleDescAttr(source, in)->atttypid, column->atttypid,
						 column->atttypmod, position);
	}

	value = HeapTupleGetDatum(heap_form_tuple(target, values, nulls));
	ReleaseTupleDesc(source);
	ReleaseTupleDesc(target);
	return value;
}

static Datum
coerce_value(FmgrInfo *caller, Datum value, bool *null, Oid from, Oid to,
			 int32 typmod, int position)
{
	Cast *cast;

	if (from == to && typmod < 0)
		return value;
	if (from == UNKNOWNOID)
		return coerce_literal(value, *null, to, typmod);
	if (from == RECORDOID)
	{
		from = getBaseType(to);
		if (get_typtype(from) != TYPTYPE_COMPOSITE)
			refuse_type(RECORDOID, to, position);
		if (!*null)
			value = coerce_record(caller, value, from, position);
		if (from == to)
			return value;
	}

	cast = cast_get(caller, from, to, typmod, position);
	cast->context->caseValue_datum = value;
	cast->context->caseValue_isNull = *null;
	return ExecEvalExpr(cast->state, cast->context, null);
}

Datum
coerce_argument(FmgrInfo *caller, Datum value, bool *null, Oid from, Oid to,
				int position)
{
	return coerce_value(caller, value, null, from, to, -1, position);
}
