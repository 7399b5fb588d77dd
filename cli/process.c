/*
 * process.c
 *		Starting other programs.
 *
 * PostgreSQL refuses to run as root, so root's embedded server runs as nobody.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fail.h"
#include "process.h"

char *
program_self(void)
{
	char *path = realpath("/proc/self/exe", nullptr);

	if (!path)
		fail(EXIT_SYSTEM, "could not resolve /proc/self/exe: %m");
	return path;
}

/* One of PostgreSQL's: beside this one, or else where it was when we were built. */
char *
program_path(const char *name)
{
	char *directory = program_self();
	char *path;

	get_parent_directory(directory);
	path = psprintf("%s/%s", directory, name);
	if (access(path, X_OK) != 0)
		path = psprintf("%s/%s", PG_BINDIR, name);
	if (access(path, X_OK) != 0)
		fail(EXIT_SETUP, "could not find PostgreSQL's program \"%s\"", path);
	return path;
}

/* NULL if the server runs as ourselves. */
static const struct passwd *
server_account(void)
{
	const struct passwd *account;

	if (geteuid() != 0)
		return nullptr;
	if (!(account = getpwnam("nobody")))
		fail(
			EXIT_SETUP,
			"PostgreSQL cannot run as root, and there is no user \"nobody\" to run it as");
	return account;
}

/* Makes a file or directory the server's. */
void
process_hand_over(int fd)
{
	const struct passwd *account = server_account();

	if (account && fchown(fd, account->pw_uid, account->pw_gid) != 0)
		fail(EXIT_SYSTEM, "could not give a file to user \"%s\": %m",
			 account->pw_name);
}

/*
 * The server outlives this command and serves later ones, so it must not have
 * our PGPASSWORD, PGOPTIONS, FANOUT_DB or the like.
 */
static char **
environment_for_server(bool other_account)
{
	static const char *const kept[] = {"PATH",		 "LD_LIBRARY_PATH",
									   "TZ",		 "HOME",
									   "KRB5CCNAME", "KRB5_CONFIG"};
	char **environment = pg_malloc0((lengthof(kept) + 1) * sizeof(char *));
	int count = 0;

	for (size_t i = 0; i < lengthof(kept); i++)
	{
		const char *value = other_account && strcmp(kept[i], "HOME") == 0
								? SERVER_PATH
								: getenv(kept[i]);

		if (value)
			environment[count++] = psprintf("%s=%s", kept[i], value);
	}
	return environment;
}

/* In a child: leaves the terminal, and closes what the caller's shell had open. */
static bool
child_detach(int directory, int log)
{
	int nothing = open("/dev/null", O_RDONLY);
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, nullptr);
	signal(SIGINT, SIG_DFL);
	umask(S_IRWXG | S_IRWXO);
	if (dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0 ||
		nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
		dup2(directory, SERVER_FD) < 0 || fcntl(SERVER_FD, F_SETFD, 0) < 0)
		return false;
	for (int fd = SERVER_FD + 1; fd < FD_SETSIZE; fd++)
		close(fd);
	return setsid() >= 0 && chdir("/") == 0;
}

/* Starts one of the embedded server's programs in the background. */
pid_t
process_start(char *const *argv, int directory, int log, bool as_server)
{
	const struct passwd *account = as_server ? server_account() : nullptr;
	char **environment = environment_for_server(account != nullptr);
	pid_t pid = fork();

	if (pid < 0)
		fail(EXIT_SYSTEM, "could not start \"%s\": %m", argv[0]);
	if (pid > 0)
	{
		free(environment);
		return pid;
	}

	if (child_detach(directory, log) &&
		(!account ||
		 (setgroups(0, nullptr) == 0 && setgid(account->pw_gid) == 0 &&
		  setuid(account->pw_uid) == 0)))
		execve(argv[0], argv, environment);
	complain("error: could not run \"%s\"%s: %m", argv[0],
			 account ? " as user \"nobody\"" : "");
	_exit(EXIT_SYSTEM);
}

/* The exit status, as a shell would give it. */
int
process_wait(pid_t pid)
{
	int status;

	while (waitpid(pid, &status, 0) < 0)
		if (errno != EINTR)
			fail(EXIT_SYSTEM, "could not wait for process %d: %m", (int) pid);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
