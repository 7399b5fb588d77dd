/*
 * stop.c
 *		Stopping a task's code, whether or not it cooperates.
 *
 * First the statement is cancelled.  Code can catch that, so a second later the
 * process is terminated.  That too goes unheard in a library call that waits on
 * a silent peer, as postgres_fdw's do while it connects and while it cleans up;
 * so from the next second on, the process's sockets are shut down under it.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"

#include "engine/casualty.h"
#include "engine/shared.h"
#include "engine/stop.h"

constexpr int MAX_DESCRIPTORS = 4096;

static bool inherited[MAX_DESCRIPTORS]; /* the postmaster's sockets */

static Worker *me;
static TimeoutId timeout_id;
static timer_t ticker;

static volatile sig_atomic_t enabled;	/* a task's code is running */
static volatile sig_atomic_t timed_out; /* in this attempt */
static volatile sig_atomic_t ticking;
static volatile sig_atomic_t dying;

static bool
is_stream_socket(int fd)
{
	socklen_t length = sizeof(int);
	int type;

	return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 &&
		   type == SOCK_STREAM;
}

/* In the postmaster. */
void
stop_init(void)
{
	for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
		inherited[fd] = fd <= STDERR_FILENO || is_stream_socket(fd);
}

static void
ticker_set(bool on)
{
	struct itimerspec times = {.it_interval.tv_sec = on, .it_value.tv_sec = on};

	if (ticking != on)
		timer_settime(ticker, 0, &times, nullptr);
	ticking = on;
}

static void
stop_cancel(void)
{
	if (!enabled)
		return;
	StatementCancelHandler(SIGINT);
	ticker_set(true);
}

static void
on_terminate(SIGNAL_ARGS)
{
	int saved_errno = errno;

	dying = true;
	ticker_set(true);
	die(postgres_signal_arg);
	errno = saved_errno;
}

static void
on_tick(SIGNAL_ARGS)
{
	int saved_errno = errno;

	if (dying)
	{
		for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
			if (!inherited[fd] && is_stream_socket(fd))
				shutdown(fd, SHUT_RDWR);
	}
	else if (enabled)
		on_terminate(SIGTERM);
	errno = saved_errno;
}

/* From crew_stop_worker. */
static void
on_stop(SIGNAL_ARGS)
{
	int saved_errno = errno;

	if (me->stop != STOP_NONE)
		stop_cancel();
	errno = saved_errno;
}

/* pg_cancel_backend cancels a task, as it would a statement. */
static void
on_cancel(SIGNAL_ARGS)
{
	if (enabled)
		StatementCancelHandler(postgres_signal_arg);
}

static void
on_timeout(void)
{
	timed_out = true;
	stop_cancel();
}

/* Some other process has crashed: our task is not to blame. */
static void
on_quit(SIGNAL_ARGS)
{
	casualty_mark(me, 0);
	SignalHandlerForCrashExit(postgres_signal_arg);
}

/* Installs a worker's signal handlers. */
void
stop_attach(Worker *worker)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
							 .sigev_signo = SIGVTALRM};

	me = worker;
	if (timer_create(CLOCK_MONOTONIC, &event, &ticker) != 0)
		elog(FATAL, "could not create a timer: %m");
	timeout_id = RegisterTimeout(USER_TIMEOUT, on_timeout);

	pqsignal(SIGVTALRM, on_tick);
	pqsignal(SIGTERM, on_terminate);
	pqsignal(SIGUSR2, on_stop);
	pqsignal(SIGINT, on_cancel);
	pqsignal(SIGQUIT, on_quit);
}

/* The process gives up its Worker. */
void
stop_detach(void)
{
	pqsignal(SIGUSR2, SIG_IGN);
	pqsignal(SIGQUIT, SignalHandlerForCrashExit);
}

/* A task's code is about to run, for at most so many microseconds, or 0. */
void
stop_enable(int64 timeout)
{
	timed_out = false;
	enabled = true;
	if (timeout > 0)
		enable_timeout_at(timeout_id, GetCurrentTimestamp() + timeout);
	stop_check();
}

void
stop_disable(void)
{
	enabled = false;
	if (get_timeout_active(timeout_id))
		disable_timeout(timeout_id, false);
	if (!dying)
		ticker_set(false);
	QueryCancelPending = false;
}

/* The task's work is committed elsewhere, so it is too late for its timeout. */
void
stop_waive(void)
{
	stop_disable();
	timed_out = false;
}

/* Why the latest attempt was told to stop. */
StopReason
stop_reason(void)
{
	if (me->stop != STOP_NONE)
		return me->stop;
	return timed_out ? STOP_TIMEOUT : STOP_NONE;
}

/* For code that caught the cancel and went on, or never looked. */
void
stop_check(void)
{
	if (stop_reason() != STOP_NONE)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("canceling task"));
}
