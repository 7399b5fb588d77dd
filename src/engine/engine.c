/*
 * engine.c
 *		Setting the engine up, and checking that it can be used.
 */
#include "postgres.h"

#include <sched.h>

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "engine/engine.h"
#include "engine/launcher.h"
#include "engine/shared.h"
#include "engine/stop.h"
#include "engine/utility.h"
#include "engine/wakeup.h"

int fanout_max_workers = 64;
int fanout_keep_history = 7 * HOURS_PER_DAY * MINS_PER_HOUR;

void
engine_init(void)
{
	DefineCustomIntVariable("fanout.max_workers",
							"Sets the most workers for all jobs together.",
							"max_worker_processes must leave room for them.",
							&fanout_max_workers, fanout_max_workers, 1, 10000,
							PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
	DefineCustomIntVariable("fanout.keep_history",
							"Sets how long work that succeeded stays listed.",
							nullptr, &fanout_keep_history, fanout_keep_history,
							0, INT_MAX / 60, PGC_SIGHUP, GUC_UNIT_MIN, nullptr,
							nullptr, nullptr);
	MarkGUCPrefixReserved("fanout");

	shared_init();
	stop_init();
	wakeup_init();
	utility_init();
	if (!IsBinaryUpgrade)
		launcher_register();
}

int
engine_cores(void)
{
	static int cores;
	cpu_set_t set;

	if (cores == 0)
		cores =
			sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
	return cores;
}

void
engine_require(void)
{
	const char *others = shared_preload_libraries_string;

	if (!shared)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pg_fanout must be loaded through "
					   "shared_preload_libraries"),
				errhint("Add the line shared_preload_libraries = "
						"'%s%spg_fanout' to postgresql.conf, and restart the "
						"server.",
						superuser() ? others : "",
						superuser() && others[0] ? ", " : ""));
}

void
engine_require_primary(const char *function)
{
	engine_require();
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot execute %s on a standby", function),
				errhint("Jobs run on the primary."));
}

/* Has the role the use of our schema just as a member of pg_monitor? */
static bool
is_only_monitor(void)
{
	HeapTuple schema;
	Datum value;
	bool null;
	bool only;

	if (!has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
		!(schema = SearchSysCache1(NAMESPACENAME, CStringGetDatum("fanout"))))
		return false;
	value =
		SysCacheGetAttr(NAMESPACENAME, schema, Anum_pg_namespace_nspacl, &null);
	only = !null && !superuser();
	if (only)
	{
		const Acl *acl = DatumGetAclP(value);

		for (const AclItem *item = ACL_DAT(acl);
			 item < ACL_DAT(acl) + ACL_NUM(acl); item++)
			only &= item->ai_grantee == ROLE_PG_MONITOR ||
					!(ACLITEM_GET_PRIVS(*item) & ACL_USAGE) ||
					(item->ai_grantee != ACL_ID_PUBLIC &&
					 !has_privs_of_role(GetUserId(), item->ai_grantee));
	}
	ReleaseSysCache(schema);
	return only;
}

void
engine_require_writable(const char *function)
{
	engine_require_primary(function);
	PreventCommandIfReadOnly(function);
	if (is_only_monitor())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for %s", function),
				errdetail("A member of pg_monitor may only watch jobs."),
				errhint("Use is granted with GRANT USAGE ON SCHEMA fanout."));

	/* As in a maintenance command that runs a table owner's function. */
	if (InSecurityRestrictedOperation())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot execute %s within security-restricted operation",
					   function));
}
