/*
 * split.c
 *		fanout split
 */
#include "postgres_fe.h"

#include "call.h"
#include "commands.h"
#include "link.h"
#include "options.h"
#include "table.h"

static void
refuse_job_options(void)
{
	for (const Option *entry = options; entry->name; entry++)
		if (option_value(entry) &&
			(entry->use == USE_SETTING || strcmp(entry->name, "name") == 0 ||
			 strcmp(entry->name, "detach") == 0))
			fail(EXIT_USAGE, "--%s is for a job, and --explain makes none",
				 entry->name);
}

ExitCode
command_split(char **arguments)
{
	Call *call = call_new(option("explain") ? "explain" : "split");
	PGconn *on;

	if (option("explain"))
		refuse_job_options();
	on = call_connect("on", "server");
	call_begin_transaction();
	links_make(on, nullptr);
	call_adopt_settings(on);
	call_add(call, "statement", arguments[0]);
	call_add_link(call, "server", on);
	PQfinish(on);
	if (!option("explain"))
		return call_commit(call_submit(call));

	table_print_lines(call_run(call));
	return EXIT_OK;
}
