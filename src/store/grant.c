/*
 * grant.c
 *		The roles, other than its owner, that may add tasks to a job.
 *
 * Each has a row of its own, so that a dump can leave out one that was dropped.
 */
#include "postgres.h"

#include "store/grant.h"
#include "store/table.h"

typedef struct Row
{
	ItemPointerData tid;
	int64 job;
	Oid role;
} Row;

static const Column columns[] = {REQUIRED(INT64, Row, job),
								 REQUIRED(INT32, Row, role)};

static Table grants = TABLE("grantee", columns);

static TableScan *
scan_grants(TableScan *scan, int64 job)
{
	scan_begin(scan, &grants, ForwardScanDirection);
	scan_where_id(scan, offsetof(Row, job), job);
	return scan;
}

List *
grant_list_roles(int64 job)
{
	List *roles = NIL;
	TableScan scan;
	Row row;

	for (scan_grants(&scan, job); scan_next(&scan, &row);)
		roles = lappend_oid(roles, row.role);
	scan_end(&scan);
	return roles;
}

/* The caller has locked the job. */
void
grant_set(int64 job, Oid role, bool granted)
{
	TableScan scan;
	Row row;

	for (scan_grants(&scan, job); scan_next(&scan, &row);)
		if (row.role == role)
			table_remove(&grants, &row.tid);
	scan_end(&scan);
	if (granted)
		table_add(&grants, &(Row){.job = job, .role = role});
}

void
grant_forget(int64 job)
{
	TableScan scan;

	scan_remove(scan_grants(&scan, job), PG_INT64_MAX);
}
