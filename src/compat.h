/*
 * compat.h
 *		Whatever differs between the versions of PostgreSQL.
 *
 * Where an older version can be given a newer one's interface, the rest of the code
 * uses that.  Otherwise the difference is behind a name of our own.  Each section is
 * for what one version changed, and goes when the one before it is given up.
 */
#ifndef FANOUT_COMPAT_H
#define FANOUT_COMPAT_H

#include "access/heapam.h"
#include "access/transam.h"
#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_tablespace.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "parser/parse_type.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/backend_status.h"
#include "utils/guc_tables.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "pg_fanout needs PostgreSQL 15, 16, 17 or 18"
#endif

/*
 * PostgreSQL 16
 */
#if PG_VERSION_NUM >= 160000

/* What a plan needs the right to do to a table.  Its children need none. */
static inline AclMode
entry_required_rights(const PlannedStmt *plan, RangeTblEntry *entry)
{
	if (entry->perminfoindex == 0)
		return ACL_NO_RIGHTS;
	return getRTEPermissionInfo(plan->permInfos, entry)->requiredPerms;
}

static inline bool
sender_is_physical(const WalSnd *sender)
{
	return sender->kind == REPLICATION_KIND_PHYSICAL;
}

/* Is it JSON_ARRAYAGG or JSON_OBJECTAGG?  If so, sets *over. */
static inline bool
is_json_aggregate(const Node *node, WindowDef **over)
{
	if (IsA(node, JsonArrayAgg))
		*over = ((const JsonArrayAgg *) node)->constructor->over;
	else if (IsA(node, JsonObjectAgg))
		*over = ((const JsonObjectAgg *) node)->constructor->over;
	else
		return false;
	return true;
}

/* The query of JSON_ARRAY(query), or NULL for any other node. */
static inline Node *
json_array_query(const Node *node)
{
	return IsA(node, JsonArrayQueryConstructor)
			   ? ((const JsonArrayQueryConstructor *) node)->query
			   : nullptr;
}

static inline void
heap_replace(Relation heap, ItemPointer old, HeapTuple tuple)
{
	TU_UpdateIndexes indexes;

	simple_heap_update(heap, old, tuple, &indexes);
}

#else

#define entry_required_rights(plan, entry) ((entry)->requiredPerms)
#define is_json_aggregate(node, over) false
#define json_array_query(node) ((Node *) nullptr)
#define heap_replace simple_heap_update

/* Its walkers are declared with "()", which in C23 means no parameters. */
#define AS_WALKER(walker) ((bool (*)(void))(pg_funcptr_t) (walker))
#define expression_tree_walker(node, walker, context)                          \
	expression_tree_walker(node, AS_WALKER(walker), context)
#define query_tree_walker(query, walker, context, flags)                       \
	query_tree_walker(query, AS_WALKER(walker), context, flags)
#define raw_expression_tree_walker(node, walker, context)                      \
	raw_expression_tree_walker(node, AS_WALKER(walker), context)

static inline bool
sender_is_physical(const WalSnd *sender)
{
	const char *latch = (const char *) sender->latch;

	return latch &&
		   !OidIsValid(((const PGPROC *) (latch - offsetof(PGPROC, procLatch)))
						   ->databaseId);
}

#define get_guc_variables(count)                                               \
	(*(count) = GetNumConfigOptions(), get_guc_variables())
#define i64abs Abs
#define pgstat_get_local_beentry_by_index pgstat_fetch_stat_local_beentry
#define typeStringToTypeName(text, context) typeStringToTypeName(text)
#define ExecInsertIndexTuples(target, slot, estate, update, no_error,          \
							  conflict, arbiters, only_summarizing)            \
	ExecInsertIndexTuples(target, slot, estate, update, no_error, conflict,    \
						  arbiters)

static inline AclResult
object_aclcheck(Oid catalog, Oid object, Oid role, AclMode mode)
{
	switch (catalog)
	{
		case DatabaseRelationId:
			return pg_database_aclcheck(object, role, mode);
		case ForeignServerRelationId:
			return pg_foreign_server_aclcheck(object, role, mode);
		case TableSpaceRelationId:
			return pg_tablespace_aclcheck(object, role, mode);
		default:
			elog(ERROR, "unexpected catalog %u", catalog);
	}
}

#endif

/*
 * PostgreSQL 17
 */
#if PG_VERSION_NUM >= 170000

/* Is it JSON_TABLE?  If so, sets *alias. */
static inline bool
is_json_table(const Node *node, Alias **alias)
{
	if (IsA(node, JsonTable))
		*alias = ((const JsonTable *) node)->alias;
	return IsA(node, JsonTable);
}

#define is_not_matched_by_source(when)                                         \
	((when)->matchKind == MERGE_WHEN_NOT_MATCHED_BY_SOURCE)

/* Unlike the other timeouts of a session, this one ends background workers too. */
#define transaction_timeout_lift()                                             \
	SetConfigOption("transaction_timeout", "0", PGC_USERSET, PGC_S_OVERRIDE)

#define authenticated_user_replace(role) pg_unreachable()

#else

#define is_json_table(node, alias) false
#define is_not_matched_by_source(when) ((void) (when), false)
#define transaction_timeout_lift() ((void) 0)

/* The way round the lack of BGWORKER_BYPASS_ROLELOGINCHECK. */
static inline void
authenticated_user_replace(Oid role)
{
	char *name = GetUserNameFromId(role, false);

	SetAuthenticatedUserId(role, superuser_arg(role));
	SetConfigOption("session_authorization", name, PGC_BACKEND, PGC_S_OVERRIDE);

	/* For pg_stat_activity */
	pgstat_bestart();
}

#define BGWORKER_BYPASS_ROLELOGINCHECK 0
#define AmBackgroundWorkerProcess() IsBackgroundWorker
#define TransamVariables ShmemVariableCache

#endif

/*
 * PostgreSQL 18
 */
#if PG_VERSION_NUM >= 180000

/* The parameters of an ExecutorRun hook after the first, and passing them on */
#define RUN_PARAMETERS ScanDirection direction, uint64 count
#define RUN_ARGUMENTS direction, count

/* The ResTargets in the RETURNING of a raw INSERT, UPDATE or DELETE */
#define returning_list(statement)                                              \
	((statement)->returningClause ? (statement)->returningClause->exprs : NIL)

/* NULL if it is not running. */
static inline Latch *
wal_writer_latch(void)
{
	ProcNumber writer = ((volatile PROC_HDR *) ProcGlobal)->walwriterProc;

	return writer == INVALID_PROC_NUMBER
			   ? nullptr
			   : &GetPGProcByNumber(writer)->procLatch;
}

#else

#define RUN_PARAMETERS ScanDirection direction, uint64 count, bool once
#define RUN_ARGUMENTS direction, count, once
#define returning_list(statement) ((statement)->returningList)
#define wal_writer_latch() (ProcGlobal->walwriterLatch)

#define ExecutorRun(query, direction, count)                                   \
	ExecutorRun(query, direction, count, true)
#define PortalRun(portal, count, top_level, dest, other_dest, completion)      \
	PortalRun(portal, count, top_level, true, dest, other_dest, completion)

#endif

/*
 * Other servers, whose versions site_version gives
 */

/* The oldest that tasks run on or a copy writes to, and that a copy reads from */
constexpr int OLDEST_SERVER = 140000;
constexpr int OLDEST_SOURCE = 120000;

#define has_tid_range_scans(version) ((version) >= 140000)
#define has_infinite_intervals(version) ((version) >= 170000)

#endif
