/*
 * main.c
 *		The command "fanout": a client of the public SQL interface.
 */
#include "postgres_fe.h"

#include <limits.h>
#include <signal.h>

#include "commands.h"
#include "embedded.h"
#include "help.h"
#include "options.h"

/* clang-format off */
const Command commands[] = {
	{CMD_SPLIT, "split", command_split, 1, 1, "[--on URL] SQL",
	 "run one large UPDATE, DELETE, MERGE or INSERT in parallel",
	 "fanout split --on postgres://db/shop 'UPDATE orders SET total = price * qty'\n"
	 "fanout split --on postgres://db/shop --explain 'DELETE FROM log WHERE old'\n"},
	{CMD_EACH, "each", command_each, 0, 1, "[--on URL] --keys SQL [SQL]",
	 "run a statement for each row of a query, or each row as SQL",
	 "fanout each --on postgres://db/shop --keys 'SELECT id FROM shops' \\\n"
	 "    'CALL close_day($1)'\n"
	 "fanout each --on postgres://db/shop --no-atomic \\\n"
	 "    --keys \"SELECT 'VACUUM ' || relid::regclass FROM pg_stat_user_tables\"\n"},
	{CMD_COPY, "copy", command_copy, 0, INT_MAX,
	 "--from URL --to URL {TABLE... | --schema NAME}",
	 "copy tables in parallel, as they were at one moment",
	 "fanout copy --from postgres://db/shop --to postgres://dw/shop orders items\n"
	 "fanout copy --from postgres://db/shop --to postgres://dw/shop \\\n"
	 "    --schema billing --mode replace\n"},
	{CMD_JOBS, "jobs", command_jobs, 0, 0, "[--all]",
	 "list the unfinished jobs and the 20 latest",
	 "fanout jobs --db postgres://db/shop --json\n"},
	{CMD_SHOW, "show", command_show, 0, 1, "[JOB]",
	 "show a job, its running tasks and its failures",
	 "fanout show 7\n"},
	{CMD_WATCH, "watch", command_watch, 0, 1, "[JOB]",
	 "show a job's progress until it ends",
	 "fanout watch nightly\n"},
	{CMD_PAUSE, "pause", command_pause, 1, 1, "JOB",
	 "start no more of a job's tasks",
	 "fanout pause 7\n"},
	{CMD_RESUME, "resume", command_resume, 0, 1, "[JOB]",
	 "go on with a paused, failed or cancelled job",
	 "fanout resume 7 --workers 2\n"},
	{CMD_CANCEL, "cancel", command_cancel, 1, 1, "JOB",
	 "stop a job and its running tasks",
	 "fanout cancel 7\n"},
	{CMD_RETRY, "retry", command_retry, 1, 1, "JOB [--task N]",
	 "run a job's failed tasks again",
	 "fanout retry 7 --task 42\n"},
	{CMD_DROP, "drop", command_drop, 1, 1, "JOB",
	 "remove a job, so that its work can be started afresh",
	 "fanout drop 7\n"},
	{CMD_REPORT, "report", command_report, 0, 1, "[JOB] [--output FILE]",
	 "write a picture of a job as one HTML page",
	 "fanout report 7 --output backfill.html\n"},
	{CMD_DOCTOR, "doctor", command_doctor, 0, 0, "[--db URL] [--on URL]",
	 "check a server's set-up, and print the lines to change",
	 "fanout doctor --db postgres://db/shop\n"},
	{CMD_PSQL, "psql", command_psql, 0, INT_MAX, "[-- PSQL-ARGUMENT...]",
	 "run psql on the database that has the jobs",
	 "fanout psql -- -c 'TABLE fanout.workers'\n"},
	{0}
};
/* clang-format on */

int
main(int argc, char **argv)
{
	const char *only = argc == 2 ? argv[1] : "";

	/* A closed pipe must not keep us from cleaning up. */
	signal(SIGPIPE, SIG_IGN);

	if (strcmp(only, "--version") == 0 || strcmp(only, "-V") == 0)
		printf("fanout %s (PostgreSQL %s)\n", FANOUT_VERSION, PG_MAJORVERSION);
	else if (strcmp(only, "--man") == 0)
		help_print_man_page();
	else if (strcmp(only, MINDER_OPTION) == 0)
		embedded_mind();
	else
	{
		char **arguments;
		const Command *command = options_parse(argc, argv, &arguments);

		quit(command->run(arguments));
	}
	quit(EXIT_OK);
}
