/*
 * kind.c
 *		The kinds of job that the library was built with.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/kind.h"

static const Kind *kinds[16];
static int nkinds;

void
kind_register(const Kind *kind)
{
	Assert(nkinds < lengthof(kinds));
	kinds[nkinds++] = kind;
}

const Kind *
kind_of(const Job *job)
{
	for (int i = 0; i < nkinds; i++)
		if (strcmp(kinds[i]->name, job->kind) == 0)
			return kinds[i];
	elog(ERROR, "unrecognized kind of job: \"%s\"", job->kind);
}

void
kind_prune_all(void)
{
	for (int i = 0; i < nkinds; i++)
		if (kinds[i]->prune)
			kinds[i]->prune();
}

Policy
kind_policy(const Job *job, const Task *task)
{
	const Kind *kind = kind_of(job);
	Policy policy = {job->atomic, job->retries, job->timeout};

	if (kind->policy)
		kind->policy(job, task, &policy);
	return policy;
}

/* What a kind has worked out from its job, for as long as this copy of it lasts. */
void *
kind_cache(const Job *job, void *(*load)(const Job *job))
{
	if (!job->cache)
	{
		Job *owner = unconstify(Job *, job);
		MemoryContext outer =
			MemoryContextSwitchTo(GetMemoryChunkContext(owner));

		owner->cache = load(job);
		MemoryContextSwitchTo(outer);
	}
	return job->cache;
}
