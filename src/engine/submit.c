/*
 * submit.c
 *		Making a job: what every kind does alike.
 */
#include "postgres.h"

#include "common/cryptohash.h"
#include "common/sha2.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "engine/arg.h"
#include "engine/attempt.h"
#include "engine/away.h"
#include "engine/configure.h"
#include "engine/engine.h"
#include "engine/identity.h"
#include "engine/lifecycle.h"
#include "engine/submit.h"
#include "engine/wakeup.h"
#include "store/unlogged.h"

constexpr Size MAX_BATCH_BYTES = 1024 * 1024;

/* Every function that makes a job ends with these, and most with "name". */
static void
submit_read_options(Job *job, FunctionCallInfo fcinfo, int name_position)
{
	static const char *const settings[] = {"workers", "retries", "timeout"};
	int position =
		PG_NARGS() - lengthof(settings) - (name_position == PG_NARGS() - 1);

	for (size_t i = 0; i < lengthof(settings); i++, position++)
		configure_set(job, settings[i], fcinfo->args[position]);

	if (!PG_ARGISNULL(name_position))
		job->name = arg_name(fcinfo, name_position, "name");
}

Submission *
submit_begin(const Kind *kind, FunctionCallInfo fcinfo, int name_position)
{
	Submission *submission = palloc0(sizeof(Submission));
	Job *job = &submission->job;

	engine_require_writable(
		psprintf("fanout.%s()", get_func_name(fcinfo->flinfo->fn_oid)));
	identity_require_connect(GetUserId());

	*job = (Job){.owner = GetUserId(),
				 .database = MyDatabaseId,
				 .state = JOB_PENDING,
				 .atomic = true,
				 .submitted_at = GetCurrentTimestamp(),
				 .max_failures = NO_COUNT,
				 .kind = pstrdup(kind->name),
				 .session = identity_capture()};
	submit_read_options(job, fcinfo, name_position);

	if (current_attempt)
	{
		if (current_attempt->load->depth >= MAX_JOB_DEPTH)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("jobs cannot be nested more than %d deep",
						   MAX_JOB_DEPTH));
		job->parent = current_attempt->task.job;
		job->parent_task = current_attempt->task.id;
	}

	footprint_init(&submission->footprint);
	footprint_add(&submission->footprint, kind->name, NIL);
	return submission;
}

static char *
fingerprint_of(const Footprint *footprint)
{
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	char *hex = palloc0(2 * sizeof(digest) + 1);
	pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_SHA256);

	if (pg_cryptohash_init(hash) < 0 ||
		pg_cryptohash_update(hash, (uint8 *) footprint->identity.data,
							 footprint->identity.len) < 0 ||
		pg_cryptohash_final(hash, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute a hash: %s", pg_cryptohash_error(hash));
	pg_cryptohash_free(hash);
	hex_encode((char *) digest, sizeof(digest), hex);
	return hex;
}

static void
submit_refuse_repeat(const Job *job)
{
	ListCell *cell;

	foreach (cell, job_list_twins(job->fingerprint, job->owner))
	{
		Job *twin = lfirst(cell);

		if (!twin->parent && lifecycle_has_effects(twin))
			lifecycle_refuse_twin(twin);
	}
}

/*
 * A task that is not atomic may have committed this child in an earlier attempt.
 * The second of two equal calls gets the second such child.
 */
static Job *
submit_find_child(const Job *job)
{
	ListCell *cell;

	foreach (cell, job_list_children(job->parent, job->parent_task))
	{
		Job *child = lfirst(cell);

		if (child->fingerprint && child->owner == job->owner &&
			strcmp(child->fingerprint, job->fingerprint) == 0 &&
			child->submitted_at < current_attempt->task.started_at &&
			!list_member_int(current_attempt->reused,
							 foreach_current_index(cell)))
		{
			MemoryContext outer =
				MemoryContextSwitchTo(current_attempt->context);

			current_attempt->reused = lappend_int(current_attempt->reused,
												  foreach_current_index(cell));
			MemoryContextSwitchTo(outer);
			return job_lock(child->id);
		}
	}
	return nullptr;
}

/* Inserts the job.  Returns false if one that exists takes its place. */
bool
submit_job(Submission *submission)
{
	Job *job = &submission->job;
	Job *existing = nullptr;

	if (job->parent || kind_of(job)->once)
		job->fingerprint = fingerprint_of(&submission->footprint);

	if (job->parent)
	{
		current_attempt->has_children = true;
		if (current_attempt->task.attempts > 1)
			existing = submit_find_child(job);
	}
	else if (job->fingerprint && !job->name && !submission->repeatable)
		submit_refuse_repeat(job);

	if (existing)
	{
		lifecycle_resume(existing);
		*job = *existing;
		return false;
	}

	if (job->server)
		away_enlist(job);
	if (job->server && job->atomic)
		marks_table(remote_connect(job->server, 0));
	job->id = job_next_id();
	lifecycle_save(job);
	if (submission->footprint.unlogged)
		unlogged_record_use(job->parent ? current_attempt->load->root
										: job->id);

	submission->context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout tasks",
							  ALLOCSET_DEFAULT_SIZES);
	submission->batch = palloc(SUBMIT_BATCH * sizeof(Task));
	return true;
}

static void
submit_flush(Submission *submission)
{
	MemoryContext outer = MemoryContextSwitchTo(submission->context);

	if (submission->nbatch > 0)
		task_insert_many(&submission->job, submission->batch,
						 submission->nbatch);
	submission->nbatch = 0;
	MemoryContextSwitchTo(outer);
	MemoryContextReset(submission->context);
}

/*
 * Tasks are numbered from 1.  What they point to must last until submit_end, or
 * be in the submission's context.
 */
void
submit_task(Submission *submission, const Task *task)
{
	Task *copy = &submission->batch[submission->nbatch++];

	*copy = *task;
	copy->job = submission->job.id;
	copy->id = ++submission->tasks;
	if (submission->nbatch == SUBMIT_BATCH ||
		MemoryContextMemAllocated(submission->context, false) > MAX_BATCH_BYTES)
		submit_flush(submission);
}

void
submit_end(Submission *submission)
{
	Job *job = &submission->job;

	submit_flush(submission);
	MemoryContextDelete(submission->context);
	pfree(submission->batch);

	if (!job_is_open(job) && job->tasks != submission->tasks)
	{
		job->tasks = submission->tasks;
		lifecycle_save(job);
	}
	if (submission->tasks > 0)
		wakeup_tasks(job, 1, submission->tasks);
	else
		wakeup_job(job, WAKE_SETTLE);
}

/* From a task of the job.  Others that add tasks wait until it commits. */
void
submit_more(const Job *job, Task *tasks, int count)
{
	Job *current = count > 0 ? job_lock(job->id) : nullptr;

	if (!current)
		return;
	for (int i = 0; i < count; i++)
	{
		tasks[i].job = job->id;
		tasks[i].id = ++current->tasks;
	}
	task_insert_many(job, tasks, count);
	lifecycle_save(current);
	wakeup_tasks(job, tasks[0].id, current->tasks);
}
