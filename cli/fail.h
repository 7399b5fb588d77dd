/*
 * fail.h
 *		How the command ends.
 */
#ifndef FANOUT_CLI_FAIL_H
#define FANOUT_CLI_FAIL_H

/* help.c says what each means. */
typedef enum ExitCode
{
	EXIT_OK = 0,
	EXIT_JOB_FAILED = 1,
	EXIT_USAGE = 2,
	EXIT_CONNECTION = 3,
	EXIT_REFUSED = 4,
	EXIT_JOB_STOPPED = 5,
	EXIT_SETUP = 6,
	EXIT_SYSTEM = 7,
	EXIT_INTERRUPTED = 130
} ExitCode;

/* Prints "fanout: " and the message on stderr, as one line of safe text. */
extern void complain(const char *format, ...) pg_attribute_printf(1, 2);

/* Complains and quits. */
[[noreturn]] extern void fail(ExitCode code, const char *format, ...)
	pg_attribute_printf(2, 3);

/* Runs the cleanups, the latest first, and exits.  A cleanup may fail. */
[[noreturn]] extern void quit(ExitCode code);
extern void before_quit(void (*cleanup)(void));

#endif
