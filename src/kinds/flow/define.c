/*
 * define.c
 *		Defining flows and their steps.
 *
 * A flow is its creator's alone: whoever can change it decides what its next run
 * does.  Defining something again replaces it, and parents are looked up only at
 * the start, so a script can list the steps in any order, and be run twice.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "engine/arg.h"
#include "engine/check.h"
#include "engine/configure.h"
#include "engine/engine.h"
#include "kinds/flow/flow.h"
#include "remote/server.h"

Flow *
flow_require(Flow *flow, const char *name)
{
	if (!flow)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("flow \"%s\" does not exist", name));
	return flow;
}

static Flow *
arg_flow_locked(FunctionCallInfo fcinfo, const char *function)
{
	char *name;

	engine_require_writable(function);
	name = arg_text(fcinfo, 0, "flow");
	return flow_require(flow_lock(name, GetUserId()), name);
}

PG_FUNCTION_INFO_V1(fanout_create_flow);
Datum
fanout_create_flow(PG_FUNCTION_ARGS)
{
	engine_require_writable("fanout.create_flow()");
	flow_create(arg_name(fcinfo, 0, "flow"), GetUserId());
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_drop_flow);
Datum
fanout_drop_flow(PG_FUNCTION_ARGS)
{
	flow_delete(arg_flow_locked(fcinfo, "fanout.drop_flow()"));
	PG_RETURN_VOID();
}

static char *
arg_run_if(FunctionCallInfo fcinfo, int position)
{
	char *run_if = arg_text(fcinfo, position, "run_if");

	if (strcmp(run_if, "succeeded") != 0 && strcmp(run_if, "failed") != 0 &&
		strcmp(run_if, "always") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unrecognized run_if: \"%s\"", run_if),
				errhint("It can be succeeded, failed or always."));
	return run_if;
}

PG_FUNCTION_INFO_V1(fanout_add_step);
Datum
fanout_add_step(PG_FUNCTION_ARGS)
{
	Flow *flow = arg_flow_locked(fcinfo, "fanout.add_step()");
	Step step = {.flow = flow->id};
	Job settings = {};
	Step *old;

	step.name = arg_name(fcinfo, 1, "step");
	step.statement = arg_text(fcinfo, 2, "statement");
	step.after = arg_list(fcinfo, 3, "after");
	step.atomic = DatumGetBool(arg_required(fcinfo, 4, "atomic"));
	step.run_if = arg_run_if(fcinfo, 7);
	if (!PG_ARGISNULL(8))
	{
		step.server = NameStr(*PG_GETARG_NAME(8));
		server_require(step.server);
	}
	check_text(step.statement, step.atomic, step.server);

	configure_set(&settings, "retries", fcinfo->args[5]);
	configure_set(&settings, "timeout", fcinfo->args[6]);
	step.retries = settings.retries;
	step.timeout = settings.timeout;

	old = step_find(flow->id, step.name);
	if (old)
		step.tid = old->tid;
	step_save(&step);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_drop_step);
Datum
fanout_drop_step(PG_FUNCTION_ARGS)
{
	Flow *flow = arg_flow_locked(fcinfo, "fanout.drop_step()");
	char *name = arg_text(fcinfo, 1, "step");
	Step *step = step_find(flow->id, name);

	if (!step)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("flow \"%s\" has no step \"%s\"", flow->name, name));
	step_delete(step);
	PG_RETURN_VOID();
}
