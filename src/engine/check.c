/*
 * check.c
 *		Refusing, at submit, a statement that could not work in a worker.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "engine/check.h"
#include "engine/guard.h"
#include "engine/statement.h"
#include "engine/tokens.h"

constexpr int MAX_STATEMENT_BYTES = 64 * 1024 * 1024;

typedef struct Walk
{
	Footprint *footprint;
	bool in_worker; /* rather than in this session */
	bool atomic;
} Walk;

void
check_refuse_temporary(const char *what, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a task cannot use temporary %s \"%s\"", what, name),
			errdetail("Tasks run in other sessions."));
}

/* Returns whether the object is temporary. */
static bool
walk_note(Walk *walk, Oid schema, const char *name)
{
	appendStringInfo(&walk->footprint->identity, "%s.%s,",
					 get_namespace_name_or_temp(schema), name);
	return isAnyTempNamespace(schema);
}

static bool
walk_function(Oid function, void *arg)
{
	Walk *walk = arg;

	if (function >= FirstNormalObjectId &&
		walk_note(walk, get_func_namespace(function),
				  get_func_name(function)) &&
		walk->in_worker)
		check_refuse_temporary("function", get_func_name(function));
	return false;
}

static void
walk_table(Walk *walk, Oid table)
{
	if (walk_note(walk, get_rel_namespace(table), get_rel_name(table)) &&
		walk->in_worker)
		check_refuse_temporary("table", get_rel_name(table));
	if (walk->in_worker &&
		get_rel_persistence(table) == RELPERSISTENCE_UNLOGGED)
		walk->footprint->unlogged = true;
}

static bool walk_node(Node *node, Walk *walk);

static bool
walk_query(Query *query, Walk *walk)
{
	Node *utility = query->utilityStmt;

	if (utility && IsA(utility, CallStmt))
		return walk_node((Node *) ((CallStmt *) utility)->funcexpr, walk);
	if (utility)
		return walk_node((Node *) UtilityContainsQuery(utility), walk);

	if (query->resultRelation && walk->in_worker && walk->atomic)
	{
		RangeTblEntry *target = rt_fetch(query->resultRelation, query->rtable);

		if (target->relkind == RELKIND_FOREIGN_TABLE)
			guard_refuse_foreign(target->relid);
	}
	return query_tree_walker(query, walk_node, walk, QTW_EXAMINE_RTES_BEFORE);
}

static bool
walk_node(Node *node, Walk *walk)
{
	if (!node)
		return false;
	if (IsA(node, Query))
		return walk_query((Query *) node, walk);
	if (IsA(node, RangeTblEntry))
	{
		if (OidIsValid(((RangeTblEntry *) node)->relid))
			walk_table(walk, ((RangeTblEntry *) node)->relid);
		return false;
	}
	check_functions_in_node(node, walk_function, walk);
	return expression_tree_walker(node, walk_node, walk);
}

void
footprint_init(Footprint *footprint)
{
	initStringInfo(&footprint->identity);
	footprint->unlogged = false;
}

/* For queries that run in this session. */
void
footprint_add(Footprint *footprint, const char *text, List *queries)
{
	Walk walk = {.footprint = footprint};

	appendBinaryStringInfo(&footprint->identity, text, (int) strlen(text) + 1);
	walk_node((Node *) queries, &walk);
}

/* Error positions are in the statement, not in the call that passed it. */
static void
point_into_statement(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
}

/*
 * Looks at the words of what will not be analyzed, from that offset on.  One
 * that names a temporary table would mean another table to a worker, or none.
 */
static void
check_words(const char *text, int offset)
{
	Oid temporary;
	Oid toast;
	Token *tokens;
	int count;

	GetTempNamespaceState(&temporary, &toast);
	if (!OidIsValid(temporary))
		return;

	tokens = tokens_scan(text + offset, &count);
	for (int i = 0; i < count; i++)
		if (tokens[i].name && (i == 0 || tokens[i - 1].symbol != '.') &&
			OidIsValid(get_relname_relid(tokens[i].name, temporary)))
			check_refuse_temporary("table", tokens[i].name);
}

/* Returns the RawStmts of a script. */
List *
check_syntax(const char *text, bool atomic)
{
	ErrorContextCallback callback = {error_context_stack, point_into_statement,
									 unconstify(char *, text)};
	List *statements;
	ListCell *cell;

	if (strlen(text) > MAX_STATEMENT_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("statement is longer than %d bytes",
					   MAX_STATEMENT_BYTES));

	error_context_stack = &callback;
	statements = pg_parse_query(text);
	error_context_stack = callback.previous;

	if (statements == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("statement is empty"));
	foreach (cell, statements)
		statement_require_runnable(lfirst_node(RawStmt, cell)->stmt, atomic);
	return statements;
}

/* For SQL whose tables need not exist yet.  The server is NULL for this one. */
void
check_text(const char *text, bool atomic, const char *server)
{
	check_syntax(text, atomic);
	if (!server)
		check_words(text, 0);
}

/* Returns the rewritten Queries of one statement. */
static List *
check_analyze(RawStmt *statement, const char *text, const Oid *types,
			  int nparams)
{
	ErrorContextCallback callback = {error_context_stack, point_into_statement,
									 unconstify(char *, text)};
	List *queries;

	error_context_stack = &callback;
	queries = pg_analyze_and_rewrite_fixedparams(copyObject(statement), text,
												 types, nparams, nullptr);
	error_context_stack = callback.previous;
	return queries;
}

static bool
is_dml(Node *statement)
{
	return IsA(statement, InsertStmt) || IsA(statement, UpdateStmt) ||
		   IsA(statement, DeleteStmt) || IsA(statement, MergeStmt);
}

/*
 * A script is analyzed up to the first statement that might create or rename
 * what later ones use.
 */
void
check_statement(const char *text, const Oid *types, int nparams, bool atomic,
				Footprint *footprint)
{
	Walk walk = {footprint, true, atomic};
	ListCell *cell;

	footprint_add(footprint, text, NIL);
	foreach (cell, check_syntax(text, atomic))
	{
		RawStmt *statement = lfirst(cell);
		Node *node = statement->stmt;

		walk_node((Node *) check_analyze(statement, text, types, nparams),
				  &walk);
		if (is_dml(node))
			continue;

		if (!IsA(node, SelectStmt) && !IsA(node, CallStmt))
			check_words(text, statement->stmt_location);
		else if (statement->stmt_len > 0)
			check_words(text, statement->stmt_location + statement->stmt_len);
		break;
	}
}

/* Can a worker read a value of this type back? */
void
check_type(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form;

	if (!tuple)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type with OID %u does not exist", type));
	form = (Form_pg_type) GETSTRUCT(tuple);
	if (isAnyTempNamespace(form->typnamespace))
		check_refuse_temporary("type", NameStr(form->typname));
	if (form->typtype == TYPTYPE_PSEUDO)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("a task's argument cannot be of type %s",
					   format_type_be(type)),
				errhint("Cast it to a named type."));
	ReleaseSysCache(tuple);
}
