/*
 * state.c
 *		The embedded server's files.
 *
 *	$XDG_STATE_HOME/fanout/15/		ours; its lock is the "gate"
 *		server.log
 *		server/						the server's; locked while it lives
 *			data/
 *			.s.PGSQL.5432
 *			fanout_*				passwords
 *
 * Everybody reaches server/ through a descriptor, as /proc/self/fd/N.  That
 * path is short enough for a socket however long the real one is, and is open
 * to a server that runs as nobody under root's home.
 */
#include "postgres_fe.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/string.h"

#include "fail.h"
#include "link.h"
#include "process.h"
#include "state.h"
#include "text.h"

constexpr int MAX_LOG_BYTES = 1024 * 1024;

static int gate = -1;
static int server = -1;
static off_t log_start;

const char *
state_path(void)
{
	const char *base = getenv("XDG_STATE_HOME");
	char home[MAXPGPATH];

	if (base && is_absolute_path(base))
		return psprintf("%s/fanout/%s", base, PG_MAJORVERSION);
	if (!get_home_path(home))
		fail(EXIT_SETUP, "there is no home directory; set XDG_STATE_HOME");
	return psprintf("%s/.local/state/fanout/%s", home, PG_MAJORVERSION);
}

static int
directory_open(int parent, const char *name)
{
	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		fail(EXIT_SYSTEM, "could not open directory \"%s\": %m", name);
	return fd;
}

/* Unlike pg_mkdir_p, this allows for another command that does the same. */
static void
directory_make(char *path)
{
	for (char *end = path; end;)
	{
		if ((end = strchr(end + 1, '/')) != nullptr)
			*end = '\0';
		if (mkdir(path, S_IRWXU) != 0 && access(path, F_OK) != 0)
			fail(EXIT_SYSTEM,
				 "could not create directory \"%s\"; set XDG_STATE_HOME", path);
		if (end)
			*end = '/';
	}
}

void
state_open(void)
{
	const char *path = state_path();
	struct stat status;

	if (gate >= 0)
		return;
	directory_make(pg_strdup(path));
	gate = directory_open(AT_FDCWD, path);

	/*
	 * The server trusts whoever reaches its socket.  We mend no mode, since a
	 * link may have led us to any directory.
	 */
	if (fstat(gate, &status) != 0 || status.st_uid != geteuid())
		fail(EXIT_SYSTEM, "\"%s\" belongs to another user; set XDG_STATE_HOME",
			 path);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		fail(EXIT_SYSTEM, "\"%s\" is open to other users; it needs mode 0700",
			 path);
	if (mkdirat(gate, "server", S_IRWXU) != 0 && errno != EEXIST)
		fail(EXIT_SYSTEM, "could not create directory \"%s/server\": %m", path);
	server = directory_open(gate, "server");
	process_hand_over(server);
}

/* In the minder, which is given the descriptor. */
void
state_inherit(void)
{
	server = SERVER_FD;
	gate = directory_open(server, "..");
}

bool
state_is_gone(void)
{
	return faccessat(server, "data/PG_VERSION", F_OK, 0) != 0;
}

/* The path of something in server/, for this process. */
char *
state_file(const char *name)
{
	return psprintf("/proc/self/fd/%d/%s", server, name);
}

bool
state_lock_gate(bool wait)
{
	while (flock(gate, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0)
		if (errno == EWOULDBLOCK)
			return false;
		else if (errno != EINTR)
			fail(EXIT_SYSTEM, "could not lock \"%s\": %m", state_path());
	return true;
}

void
state_unlock_gate(void)
{
	flock(gate, LOCK_UN);
}

/*
 * Returns -1 if any process of the server lives, and otherwise a descriptor for
 * the next ones to inherit.  Unlike a pid file, a lock cannot be stale.
 */
int
state_claim_server(void)
{
	int claim = directory_open(server, ".");

	if (flock(claim, LOCK_EX | LOCK_NB) == 0)
		return claim;
	close(claim);
	return -1;
}

int
state_open_log(void)
{
	int log = openat(gate, "server.log",
					 O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

	if (log < 0)
		fail(EXIT_SYSTEM, "could not open \"%s/server.log\": %m", state_path());
	log_start = lseek(log, 0, SEEK_END);
	if (log_start > MAX_LOG_BYTES && ftruncate(log, 0) == 0)
		log_start = 0;
	return log;
}

/* Why the server or initdb gave up, as far as the log says. */
char *
state_last_error(void)
{
	char *path = psprintf("%s/server.log", state_path());
	FILE *log = fopen(path, "r");
	const char *reason = nullptr;
	char *line;

	if (log)
	{
		fseeko(log, log_start, SEEK_SET);
		while (!reason && (line = pg_get_line(log, nullptr)) != nullptr)
			if (!strstr(line, "the database system is") &&
				((reason = strstr(line, "FATAL:")) ||
				 (reason = strstr(line, "PANIC:")) ||
				 (reason = strstr(line, "error:"))))
				reason += strlen("FATAL:") + strspn(reason + 6, " ");
		fclose(log);
	}
	return reason ? psprintf("%s; see %s", text_safe(reason), path)
				  : psprintf("see %s", path);
}

/* As a password file for libpq, which appears whole and outlasts a crash. */
void
state_save_password(const char *name, const char *password)
{
	char *line = psprintf("*:*:*:*:%s\n", text_quote(password, 0, ":"));
	char *draft = psprintf("%s.new", name);
	int fd;

	unlinkat(server, draft, 0);
	fd = openat(server, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd >= 0)
		process_hand_over(fd);
	if (fd < 0 || write(fd, line, strlen(line)) != (ssize_t) strlen(line) ||
		fsync(fd) != 0 || close(fd) != 0 ||
		renameat(server, draft, server, name) != 0 || fsync(server) != 0)
		fail(EXIT_SYSTEM, "could not write a file in \"%s/server\": %m",
			 state_path());
}

void
state_forget_password(const char *name)
{
	char *draft = psprintf("%s.new", name);

	unlinkat(server, name, 0);
	unlinkat(server, draft, 0);
	free(draft);
}

/* Appends their names, each after a space. */
void
state_list_passwords(PQExpBuffer names)
{
	DIR *directory = fdopendir(directory_open(server, "."));
	const struct dirent *entry;

	if (!directory)
		return;
	while ((entry = readdir(directory)) != nullptr)
		if (strncmp(entry->d_name, LINK_PREFIX, strlen(LINK_PREFIX)) == 0)
			appendPQExpBuffer(names, " %.*s", (int) strcspn(entry->d_name, "."),
							  entry->d_name);
	closedir(directory);
}
