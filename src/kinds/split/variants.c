/*
 * variants.c
 *		The jobs of split whose tasks are not key ranges.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "engine/arguments.h"
#include "engine/progress.h"
#include "engine/statement.h"
#include "kinds/copy/copy.h"
#include "kinds/kinds.h"
#include "kinds/split/task.h"
#include "kinds/split/watch.h"

static int64
blocks_run_range(const Recipe *recipe, const Range *range, const Site *site,
				 bool *irreversible)
{
	if (site->server)
		return site_run_statement(site, range_statement(recipe, range));
	watch_begin(recipe);
	adopt_time(recipe->time);
	return run_rewritten(recipe, range, site->snapshot, irreversible);
}

static int64
blocks_run(const Job *job, Task *task, const Policy *policy)
{
	return copy_run(job, task, blocks_run_range);
}

/* With no key, an INSERT is a copy whose rows come from the statement. */
const Kind *
split_blocks_kind(void)
{
	static Kind kind;

	kind = copy_kind;
	kind.name = "split/blocks";
	kind.run = blocks_run;
	return &kind;
}

/* The task's arguments are those of split.  All children have the submitter's now(). */
static int64
shard_run(const Job *job, Task *task, const Policy *policy)
{
	adopt_time(as_number(job_spec(job, "time")));
	statement_run(
		psprintf(
			"SELECT fanout.split($1, key => $2, chunk_rows => $3::pg_catalog.int4, independent => $4::pg_catalog.bool,"
			" server => $5::pg_catalog.name, retries => %d, timeout => %s)",
			job->retries,
			job->timeout
				? psprintf("'" INT64_FORMAT " microseconds'", job->timeout)
				: "NULL"),
		arguments_of(job, task), true);
	return 0;
}

static double
shard_weigh(const Job *job, const Task *task)
{
	Job *child = job_find_unfinished_child(job->id, task->id);

	return child ? 1 - progress_read(child).percent / 100 : 1;
}

static double
shards_weigh(const Job *job)
{
	return (double) job->tasks;
}

const Kind split_shards_kind = {
	.name = "split/shards",
	.once = true,
	.eager = true,
	.passes_checks = true,
	.run = shard_run,
	.weigh = shard_weigh,
	.weigh_job = shards_weigh,
};
