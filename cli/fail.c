/*
 * fail.c
 *		How the command ends.
 */
#include "postgres_fe.h"

#include "fail.h"
#include "text.h"

static void (*cleanups[4])(void);
static size_t ncleanups;

#ifdef __SANITIZE_ADDRESS__
/* The command leaves its memory to exit(). */
extern const char *__asan_default_options(void);

const char *
__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static void complain_v(const char *format, va_list arguments)
	pg_attribute_printf(1, 0);

static void
complain_v(const char *format, va_list arguments)
{
	char message[4096];

	vsnprintf(message, sizeof(message), format, arguments);
	fflush(stdout);
	fprintf(stderr, "fanout: %s\n", text_safe(message));
}

void
complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain_v(format, arguments);
	va_end(arguments);
}

void
fail(ExitCode code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain_v(format, arguments);
	va_end(arguments);
	quit(code);
}

void
before_quit(void (*cleanup)(void))
{
	if (ncleanups == lengthof(cleanups))
		abort();
	cleanups[ncleanups++] = cleanup;
}

void
quit(ExitCode code)
{
	static int first = -1;

	if (first < 0)
	{
		first = code;
		if ((fflush(stdout) != 0 || ferror(stdout)) && code == EXIT_OK)
		{
			if (errno != EPIPE)
				complain("could not write the output: %m");
			first = EXIT_SYSTEM;
		}
	}
	while (ncleanups > 0)
		cleanups[--ncleanups]();
	exit(first);
}
