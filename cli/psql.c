/*
 * psql.c
 *		fanout psql
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "commands.h"
#include "embedded.h"
#include "hub.h"
#include "process.h"
#include "state.h"
#include "url.h"

/* In the child: where psql should connect.  The password stays out of argv. */
static char *
psql_destination(void)
{
	if (!hub_url())
	{
		embedded_clear_environment();
		return embedded_url(
			psprintf("/proc/self/fd/%d", open(state_file("."), O_RDONLY)));
	}
	unsetenv("FANOUT_DB");
	if (PQconnectionUsedPassword(hub_connect()))
		setenv("PGPASSWORD", PQpass(hub_connect()), true);
	return url_without_secrets(hub_url());
}

/* Our own connection keeps the embedded server up meanwhile. */
ExitCode
command_psql(char **arguments)
{
	char *program = program_path("psql");
	int count = 0;
	pid_t pid;

	while (arguments[count])
		count++;
	hub_connect();
	if ((pid = fork()) == 0)
	{
		char **argv = pg_malloc0((count + 3) * sizeof(char *));

		argv[0] = program;
		argv[1] = psprintf("--dbname=%s", psql_destination());
		memcpy(argv + 2, arguments, count * sizeof(char *));
		signal(SIGPIPE, SIG_DFL);
		execv(program, argv);
	}
	if (pid <= 0)
		complain("could not run \"%s\": %m", program);
	if (pid == 0)
		_exit(EXIT_SYSTEM);

	/* Ctrl-C is for psql. */
	signal(SIGINT, SIG_IGN);
	return pid < 0 ? EXIT_SYSTEM : (ExitCode) process_wait(pid);
}
