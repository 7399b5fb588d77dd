/*
 * away_check.c
 *		Finding out at submit what another server would say to a task's SQL.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/builtins.h"

#include "engine/away.h"
#include "engine/identity.h"

/* A server's name, or NULL.  Connects, so that what is wrong with it shows now. */
char *
arg_server(FunctionCallInfo fcinfo, int position, int oldest)
{
	Site site = {};

	if (PG_ARGISNULL(position))
		return nullptr;
	site.server = NameStr(*PG_GETARG_NAME(position));
	if (site_version(&site) < oldest)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" is older than PostgreSQL %d", site.server,
					   oldest / 10000));
	return pstrdup(site.server);
}

static void
target_check(const Site *site, const RangeVar *target)
{
	char *name =
		quote_qualified_identifier(target->schemaname, target->relname);
	char *oid =
		site_value(site,
				   psprintf("SELECT pg_catalog.to_regclass(%s)::pg_catalog.oid",
							quote_literal_cstr(name)));

	if (oid &&
		site_catalog(
			site,
			"%s SELECT FROM pg_class JOIN family USING (oid) WHERE relkind = 'f' OR relpersistence = 'u'",
			with_family(quote_literal_cstr(oid), false)))
		call_refuse_unsafe(site->server, name);
}

/* As check_statement, with the names resolved there.  The footprint may be NULL. */
void
away_check(const Job *job, const Call *call, Footprint *footprint)
{
	Site site = {.server = call->server, .session = job->session};
	Remote *remote = site_remote(&site);
	List *targets = NIL;
	ListCell *cell;

	check_syntax(call->text, call->atomic);
	if (footprint)
	{
		footprint_add(footprint, call->server, NIL);
		footprint_add(footprint, call->text, NIL);
		footprint_add(footprint, namespace_search_path, NIL);
	}

	remote_pipe(remote,
				remote_settings(remote, identity_exports(job->session), true),
				nullptr);
	foreach (cell, call_commands(call))
	{
		Command *command = lfirst(cell);

		remote_pipe_check(remote, command->text, &command->parameters);
		if (!command_target(command))
			break;
		targets = lappend(targets, command_target(command));
	}
	remote_pipe_send(remote, true);
	remote_pipe_end(remote);

	foreach (cell, call->atomic ? targets : NIL)
		target_check(&site, lfirst(cell));
}

void
job_check_statement(const Job *job, const char *text, Footprint *footprint)
{
	Call call = job_call(job, text, nullptr);

	call.nparams = job_count_params(job);
	if (job->server)
		away_check(job, &call, footprint);
	else
		check_statement(text, call.types, call.nparams, job->atomic, footprint);
}
