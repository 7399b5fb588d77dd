/*
 * job.c
 *		The table of jobs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "store/job.h"
#include "store/table.h"

#define FIELD(name) offsetof(Job, name)

static const Column columns[] = {
	REQUIRED(INT64, Job, id),
	REQUIRED(INT32, Job, owner),
	REQUIRED(INT32, Job, database),
	REQUIRED(CHAR, Job, state),
	REQUIRED(BOOL, Job, atomic),
	REQUIRED(BOOL, Job, own_table),
	REQUIRED(BOOL, Job, untidy),
	NULLABLE(INT64, Job, parent),
	NULLABLE(INT64, Job, parent_task),
	NULLABLE(COUNT, Job, tasks),
	REQUIRED(INT64, Job, submitted_at),
	NULLABLE(INT64, Job, resumed_at),
	NULLABLE(INT64, Job, started_at),
	NULLABLE(INT64, Job, finished_at),
	NULLABLE(INT32, Job, workers),
	NULLABLE(INT32, Job, retries),
	NULLABLE(INT32, Job, priority),
	NULLABLE(COUNT, Job, max_failures),
	NULLABLE(INTERVAL, Job, timeout),
	NULLABLE(INTERVAL, Job, deadline),
	NULLABLE(FLOAT8, Job, max_task_rate),
	NULLABLE(FLOAT8, Job, max_row_rate),
	NULLABLE(INTERVAL, Job, max_lag),
	NULLABLE(INT64, Job, max_lag_size),
	NULLABLE(INT64, Job, max_lag_set_at),
	NULLABLE(TEXT, Job, pause_when),
	NULLABLE(TEXT, Job, pause_path),
	REQUIRED(TEXT, Job, kind),
	NULLABLE(TEXT, Job, name),
	NULLABLE(TEXT, Job, fingerprint),
	NULLABLE(TEXT, Job, claim),
	NULLABLE(TEXT, Job, server),
	NULLABLE(TEXT, Job, uuid),
	NULLABLE(TEXT, Job, stamp),
	NULLABLE(TEXT, Job, statement),
	NULLABLE(VARLENA, Job, types),
	NULLABLE(VARLENA, Job, spec),
	REQUIRED(VARLENA, Job, session),
	FAILURE_COLUMNS(Job),
};

static Table jobs = TABLE("job", columns);

/* Tells one CREATE EXTENSION from the next, whose job ids start again. */
Oid
job_store(void)
{
	return table_oid(&jobs);
}

int64
job_next_id(void)
{
	static Sequence sequence = {.name = "job_id"};

	return store_next_value(&sequence, job_store());
}

/* Work that was cloned or restored does not go on by itself. */
Job *
job_localize(Job *job)
{
	if (job_is_active(job) && job->database != MyDatabaseId)
		job->state = JOB_PAUSED;
	return job;
}

/* Completes "job 1 ...". */
const char *
job_state_name(const Job *job)
{
	switch ((JobState) job->state)
	{
		case JOB_PENDING:
			return "is pending";
		case JOB_RUNNING:
			return "is running";
		case JOB_PAUSED:
			return "is paused";
		case JOB_SUCCEEDED:
			return "has succeeded";
		case JOB_FAILED:
			return "has failed";
		case JOB_CANCELLED:
			return "was cancelled";
		case JOB_DROPPED:
			break;
	}
	return "was dropped";
}

static Job *
job_first(TableScan *scan)
{
	Job *job = palloc0(sizeof(Job));

	return scan_first(scan, job) ? job_localize(job) : nullptr;
}

static List *
job_list(TableScan *scan, int limit)
{
	List *list = scan_list(scan, sizeof(Job), limit);
	ListCell *cell;

	foreach (cell, list)
		job_localize(lfirst(cell));
	return list;
}

static void
scan_by_id(TableScan *scan, int64 id)
{
	scan_begin(scan, &jobs, ForwardScanDirection);
	scan_where_id(scan, FIELD(id), id);
}

static void
scan_by_owner(TableScan *scan, ScanDirection direction, size_t field,
			  const char *value, Oid owner)
{
	scan_begin(scan, &jobs, direction);
	scan_where_text(scan, field, value);
	scan_where(scan, FIELD(owner), BTEqualStrategyNumber,
			   ObjectIdGetDatum(owner));
}

/* Task 0 stands for all tasks. */
static void
scan_by_parent(TableScan *scan, ScanDirection direction, int64 parent,
			   int64 task)
{
	scan_begin(scan, &jobs, direction);
	scan_where_id(scan, FIELD(parent), parent);
	if (task)
		scan_where_id(scan, FIELD(parent_task), task);
}

void
job_delete(int64 id)
{
	TableScan scan;

	scan_by_id(&scan, id);
	scan_remove(&scan, 1);
}

/* Returns NULL for a job that was dropped, too. */
Job *
job_find(int64 id)
{
	TableScan scan;
	Job *job;

	scan_by_id(&scan, id);
	job = job_first(&scan);
	return job && job->state != JOB_DROPPED ? job : nullptr;
}

/* Returns NULL if it has none. */
Job *
job_find_parent(const Job *job)
{
	return job->parent ? job_find(job->parent) : nullptr;
}

/* As job_find, and the job is ours to change until the transaction ends. */
Job *
job_lock(int64 id)
{
	Job *job = job_find(id);

	if (!job || !table_lock(&jobs, job) || job->state == JOB_DROPPED)
		return nullptr;
	return job_localize(job);
}

/* As job_lock, but only if the job needs tidying, even after it was dropped. */
Job *
job_lock_untidy(int64 id)
{
	TableScan scan;
	Job *job;

	scan_by_id(&scan, id);
	job = job_first(&scan);
	return job && table_lock(&jobs, job) && job_needs_tidying(job) ? job
																   : nullptr;
}

/* The newest of that name. */
Job *
job_find_named(const char *name, Oid owner)
{
	TableScan scan;

	scan_by_owner(&scan, BackwardScanDirection, FIELD(name), name, owner);
	return job_first(&scan);
}

/* What no other job of the owner's may have at the same time, or NULL. */
static char *
job_claim(const Job *job)
{
	if (!job_is_unfinished(job))
		return nullptr;
	if (job->name)
		return psprintf("name %s", job->name);
	return job->parent ? nullptr : job->fingerprint;
}

/*
 * Inserts a new job, or updates a locked one.  If another job has its claim,
 * returns that one instead.
 */
Job *
job_save(Job *job)
{
	char *claim = job_claim(job);
	bool contested = claim && !job->claim;
	uint32 hash = contested ? string_hash(claim, strlen(claim) + 1) : 0;
	Job *rival = nullptr;
	TableScan scan;

	if (contested)
	{
		scan_by_owner(&scan, ForwardScanDirection, FIELD(claim), claim,
					  job->owner);
		scan_reserve(&scan, hash, true);
		rival = job_first(&scan);
	}
	if (!rival)
	{
		job->claim = claim;
		table_save(&jobs, job);
	}
	if (contested)
		scan_unreserve(&scan, hash);
	if (job_is_open(job))
		job_invalidate();
	return rival;
}

/* Backends that add tasks to open jobs cache them, and watch the relcache. */
void
job_invalidate(void)
{
	CacheInvalidateRelcacheByRelid(job_store());
	CommandCounterIncrement();
}

/* The spec is an object of strings.  Returns NULL if the key is not there. */
char *
job_spec(const Job *job, const char *key)
{
	JsonbValue value;

	if (!job->spec || !getKeyJsonValueFromContainer(&job->spec->root, key,
													(int) strlen(key), &value))
		return nullptr;
	return pnstrdup(value.val.string.val, value.val.string.len);
}

/* NULL removes the key. */
void
job_set_spec(Job *job, const char *key, const char *value)
{
	Datum spec = job->spec
					 ? JsonbPGetDatum(job->spec)
					 : DirectFunctionCall1(jsonb_in, CStringGetDatum("{}"));
	Datum pair[] = {CStringGetTextDatum(key),
					CStringGetTextDatum(value ? value : "")};
	ArrayType *array =
		construct_array(pair, 2, TEXTOID, -1, false, TYPALIGN_INT);

	if (value)
		spec = DirectFunctionCall2(jsonb_concat, spec,
								   DirectFunctionCall1(jsonb_object,
													   PointerGetDatum(array)));
	else
		spec = DirectFunctionCall2(jsonb_delete, spec, pair[0]);
	job->spec = DatumGetJsonbP(spec);
}

List *
job_list_named(const char *name)
{
	TableScan scan;

	scan_begin(&scan, &jobs, ForwardScanDirection);
	scan_where_text(&scan, FIELD(name), name);
	return job_list(&scan, INT_MAX);
}

List *
job_list_twins(const char *fingerprint, Oid owner)
{
	TableScan scan;

	scan_by_owner(&scan, ForwardScanDirection, FIELD(fingerprint), fingerprint,
				  owner);
	return job_list(&scan, INT_MAX);
}

List *
job_list_children(int64 parent, int64 task)
{
	TableScan scan;

	scan_by_parent(&scan, ForwardScanDirection, parent, task);
	return job_list(&scan, INT_MAX);
}

/* By the stored state: cloned and restored jobs come back as paused. */
List *
job_list_in_state(JobState state, int64 after, int limit)
{
	TableScan scan;

	scan_begin(&scan, &jobs, ForwardScanDirection);
	scan_where(&scan, FIELD(state), BTEqualStrategyNumber,
			   CharGetDatum((char) state));
	scan_where(&scan, FIELD(id), BTGreaterStrategyNumber, Int64GetDatum(after));
	return job_list(&scan, limit);
}

/* Starts from the newest child, which is the likeliest to be unfinished. */
Job *
job_find_unfinished_child(int64 parent, int64 task)
{
	Job *child = palloc0(sizeof(Job));
	TableScan scan;

	scan_by_parent(&scan, BackwardScanDirection, parent, task);
	while (!job_is_unfinished(child) && scan_next(&scan, nullptr))
		child->state = DatumGetChar(scan_column(&scan, FIELD(state)));
	if (job_is_unfinished(child))
		row_decode(&jobs, scan.heap, scan.tuple, child);
	scan_end(&scan);
	return job_is_unfinished(child) ? job_localize(child) : nullptr;
}
