/*
 * shards.c
 *		An UPDATE or DELETE of a table whose partitions are on other servers.
 *
 * Each partition gets the statement with its own table's name, and a task whose
 * child job splits that on the partition's server.  So each has its own workers,
 * and one that is down holds back no other.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "engine/tokens.h"
#include "kinds/copy/describe.h"
#include "kinds/split/remote.h"
#include "ranges/syntax.h"
#include "remote/server.h"

#define HINT_ON_SHARDS                                                         \
	"Run a statement on each shard's server, with fanout.split(..., server => ...)."

/* The statement, with another table under its target's name. */
static char *
text_retarget(const char *text, const RangeVar *target, const char *table)
{
	int count;
	const Token *first = token_at(tokens_scan(text, &count), target->location);
	const Token *end = token_after_table(first);

	return psprintf("%.*s%s%s%s %s", first->offset, text, table,
					target->alias ? "" : " AS ",
					target->alias ? "" : quote_identifier(target->relname),
					text + end->offset);
}

/* What this server would have done, and the shards would not. */
static Refusal *
check_table(const Rel *rel, Node *statement)
{
	List *changed = columns_changed(rel, statement_assignments(statement));
	List *rows;
	ListCell *cell;

	if (rel->policies ||
		site_catalog(
			nullptr,
			"SELECT FROM pg_class c WHERE oid = ANY (%s) AND (row_security_active(oid)"
			"  OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid) OR EXISTS ("
			"  SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled <> 'D'))",
			rel->family_sql))
		return refuse(
			HINT_ON_SHARDS,
			"%s has triggers, rules or row security here, which its shards would not heed",
			rel->name);

	rows = site_catalog(nullptr,
						"SELECT attname FROM %s WHERE partrelid = ANY (%s)",
						PARTITION_KEYS, rel->family_sql);
	foreach (cell, first_column(rows))
		if (strings_contain(changed, lfirst(cell)))
			return refuse(
				"Delete the rows and insert them anew.",
				"it changes partition key \"%s\", so rows would move between shards",
				(char *) lfirst(cell));

	foreach (cell, survey_statement(statement)->references)
	{
		Reference *reference = lfirst(cell);

		if (reference->rel && reference->writer != statement)
			return refuse(
				HINT_ON_SHARDS,
				"it also reads %s, which a shard does not have in full",
				reference->rel->name);
	}
	return nullptr;
}

/* A shard would give these its own meaning. */
static Refusal *
check_words(const char *text)
{
	List *words = strings_parse(
		"{current_catalog,current_database,current_role,current_schema,current_schemas,current_user,currval,"
		"default,lastval,nextval,regclass,regnamespace,regproc,regprocedure,regrole,regtype,session_user,setval,system_user,tableoid,user}");
	int count;
	const Token *tokens = tokens_scan(text, &count);

	for (int i = 0; i < count; i++)
		if (strings_contain(words, token_word(&tokens[i])) &&
			!(tokens[i].name && strcmp(tokens[i].name, "user") == 0))
			return refuse("Write the value out.",
						  "%s would mean something else on a shard",
						  token_word(&tokens[i]));
	return nullptr;
}

static Refusal *
check_partition(const TableInfo *partition, const List *columns)
{
	ListCell *cell;

	if (!partition->server)
		return nullptr;
	server_require(partition->server);
	foreach (cell, columns)
		if (strcmp(((ColumnInfo *) lfirst(cell))->name,
				   ((ColumnInfo *) lfirst(cell))->remote_name) != 0)
			return refuse(HINT_ON_SHARDS,
						  "column %s of %s has another name on its server",
						  ((ColumnInfo *) lfirst(cell))->name, partition->name);
	return nullptr;
}

/* Sets *shards, to NIL if the statement is not one for them. */
Refusal *
shards_of(const char *text, const char *relation, List **shards)
{
	Node *statement = parse_sql(text);
	const TableInfo *table;
	List *columns;
	Refusal *refusal;
	Clauses clauses;
	ListCell *cell;
	Rel *rel;

	*shards = NIL;
	if (!(IsA(statement, UpdateStmt) || IsA(statement, DeleteStmt)) ||
		!clauses_of(statement, &clauses) || !clauses.target->inh)
		return nullptr;
	rel = rel_of(clauses.target);
	table = linitial(
		tables_describe(nullptr, list_make1(psprintf("%u", rel->oid))));
	if (table->kind != RELKIND_PARTITIONED_TABLE || !table->has_foreign)
		return nullptr;
	if (relation && rel_describe(relation, false)->oid != rel->oid)
		return refuse(
			nullptr, "a statement for shards is split by its target, not by %s",
			relation);
	if ((refusal = check_table(rel, statement)) != nullptr ||
		(refusal = check_words(text)) != nullptr)
		return refusal;

	columns = columns_describe(nullptr, table->leaves);
	foreach (cell, tables_describe(nullptr, table->leaves))
	{
		const TableInfo *partition = lfirst(cell);
		Shard *shard = palloc(sizeof(Shard));

		if ((refusal = check_partition(partition,
									   list_nth(columns, foreach_current_index(
															 cell)))) !=
			nullptr)
			return refusal;
		*shard =
			(Shard){partition->name, partition->server,
					text_retarget(text, clauses.target,
								  partition->server ? partition->remote_name
													: partition->name)};
		*shards = lappend(*shards, shard);
	}
	return nullptr;
}
