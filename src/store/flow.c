/*
 * flow.c
 *		The tables of flows and their steps.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "store/flow.h"
#include "store/table.h"

static const Column flow_columns[] = {
	REQUIRED(INT64, Flow, id),
	REQUIRED(INT32, Flow, owner),
	REQUIRED(TEXT, Flow, name),
};

static const Column step_columns[] = {
	NULLABLE(INT64, Step, flow),	 NULLABLE(INT64, Step, run),
	NULLABLE(INT64, Step, task),	 NULLABLE(INTERVAL, Step, timeout),
	REQUIRED(INT32, Step, retries),	 REQUIRED(BOOL, Step, atomic),
	REQUIRED(TEXT, Step, name),		 REQUIRED(TEXT, Step, run_if),
	REQUIRED(TEXT, Step, statement), NULLABLE(TEXT, Step, server),
	REQUIRED(VARLENA, Step, after),	 NULLABLE(VARLENA, Step, followers),
};

static Table flows = TABLE("flow", flow_columns);
static Table steps = TABLE("step", step_columns);

static TableScan *
scan_flow(TableScan *scan, const char *name, Oid owner)
{
	scan_begin(scan, &flows, ForwardScanDirection);
	scan_where_text(scan, offsetof(Flow, name), name);
	scan_where(scan, offsetof(Flow, owner), BTEqualStrategyNumber,
			   ObjectIdGetDatum(owner));
	return scan;
}

/* By flow or by run. */
static TableScan *
scan_steps(TableScan *scan, size_t field, int64 id)
{
	scan_begin(scan, &steps, ForwardScanDirection);
	scan_where_id(scan, field, id);
	return scan;
}

/* Unless it exists. */
void
flow_create(const char *name, Oid owner)
{
	static Sequence sequence = {.name = "flow_id"};
	uint32 hash = string_hash(name, strlen(name) + 1);
	Flow flow = {.owner = owner, .name = pstrdup(name)};
	TableScan scan;

	scan_reserve(scan_flow(&scan, name, owner), hash, true);
	if (!scan_first(&scan, nullptr))
	{
		flow.id = store_next_value(&sequence, job_store());
		table_add(&flows, &flow);
	}
	scan_unreserve(&scan, hash);
}

Flow *
flow_find(const char *name, Oid owner)
{
	Flow *flow = palloc(sizeof(Flow));
	TableScan scan;

	return scan_first(scan_flow(&scan, name, owner), flow) ? flow : nullptr;
}

/* The lock covers the flow's steps. */
Flow *
flow_lock(const char *name, Oid owner)
{
	Flow *flow = flow_find(name, owner);

	return flow && table_lock(&flows, flow) ? flow : nullptr;
}

void
flow_delete(Flow *flow)
{
	TableScan scan;

	scan_remove(scan_steps(&scan, offsetof(Step, flow), flow->id),
				PG_INT64_MAX);
	table_remove(&flows, &flow->tid);
}

/* Those whose role has been dropped. */
void
flow_delete_orphans(void)
{
	TableScan scan;
	ListCell *cell;

	scan_begin(&scan, &flows, ForwardScanDirection);
	foreach (cell, scan_list(&scan, sizeof(Flow), INT_MAX))
	{
		Flow *flow = lfirst(cell);

		if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(flow->owner)) &&
			table_lock(&flows, flow))
			flow_delete(flow);
	}
}

void
step_save(Step *step)
{
	table_save(&steps, step);
}

void
step_delete(Step *step)
{
	table_remove(&steps, &step->tid);
}

static Step *
step_first(TableScan *scan)
{
	Step *step = palloc(sizeof(Step));

	return scan_first(scan, step) ? step : nullptr;
}

Step *
step_find(int64 flow, const char *name)
{
	TableScan scan;

	scan_where_text(scan_steps(&scan, offsetof(Step, flow), flow),
					offsetof(Step, name), name);
	return step_first(&scan);
}

Step *
step_find_in_run(int64 run, int64 task)
{
	TableScan scan;

	scan_where_id(scan_steps(&scan, offsetof(Step, run), run),
				  offsetof(Step, task), task);
	return step_first(&scan);
}

void
step_delete_run(int64 run)
{
	TableScan scan;

	scan_remove(scan_steps(&scan, offsetof(Step, run), run), PG_INT64_MAX);
}

List *
step_list(int64 flow)
{
	TableScan scan;

	return scan_list(scan_steps(&scan, offsetof(Step, flow), flow),
					 sizeof(Step), INT_MAX);
}

List *
step_list_run(int64 run)
{
	TableScan scan;

	return scan_list(scan_steps(&scan, offsetof(Step, run), run), sizeof(Step),
					 INT_MAX);
}
