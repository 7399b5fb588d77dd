/*
 * text.c
 *		Text for people.
 *
 * Whatever comes from a server or from the command line passes through
 * text_safe on its way out.
 */
#include "postgres_fe.h"

#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "libpq-fe.h"
#include "mb/pg_wchar.h"
#include "pqexpbuffer.h"

#include "text.h"

constexpr int REPLACEMENT_CHARACTER = 0xFFFD;

/* Controls, line separators, and what changes the direction of writing. */
static bool
is_control(pg_wchar c)
{
	return c < 0x20 || (c >= 0x7F && c <= 0x9F) ||
		   (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

/*
 * One line of valid UTF-8 that a terminal only displays.  The escapes are
 * JSON's, so JSON keeps its meaning.
 */
char *
text_safe(const char *text)
{
	PQExpBufferData safe;

	initPQExpBuffer(&safe);
	while (*text)
	{
		const unsigned char *bytes = (const unsigned char *) text;
		int length = PQmblenBounded(text, PG_UTF8);

		if (strchr("\t\n\r", *text))
		{
			length = (int) strspn(text, " \t\n\r");
			if (safe.len > 0 && text[length])
				appendPQExpBufferChar(&safe, ' ');
		}
		else if (length != PQmblen(text, PG_UTF8) ||
				 !pg_utf8_islegal(bytes, length))
		{
			length = 1;
			appendPQExpBuffer(&safe, "\\u%04x", REPLACEMENT_CHARACTER);
		}
		else if (is_control(utf8_to_unicode(bytes)))
			appendPQExpBuffer(&safe, "\\u%04x", utf8_to_unicode(bytes));
		else
			appendBinaryPQExpBuffer(&safe, text, length);
		text += length;
	}
	return safe.data;
}

int
text_width(const char *safe)
{
	int width = 0;

	for (; *safe; safe += PQmblenBounded(safe, PG_UTF8))
		width += PQdsplen(safe, PG_UTF8);
	return width;
}

char *
text_clip(const char *safe, int columns)
{
	const char *end = safe;

	if (text_width(safe) <= columns)
		return pg_strdup(safe);
	for (columns -= 3; (columns -= PQdsplen(end, PG_UTF8)) >= 0;)
		end += PQmblenBounded(end, PG_UTF8);
	return psprintf("%.*s...", (int) (end - safe), safe);
}

/* As in "1 row" and "12,000 rows". */
char *
text_count(double count, const char *noun)
{
	char digits[32];
	int length = snprintf(digits, sizeof(digits), "%.0f", count);
	PQExpBufferData text;

	initPQExpBuffer(&text);
	for (int i = 0; digits[i]; i++)
		appendPQExpBuffer(&text, "%s%c",
						  i > 0 && (length - i) % 3 == 0 ? "," : "", digits[i]);
	appendPQExpBuffer(&text, " %s%s", noun,
					  strcmp(digits, "1") == 0 ? "" : "s");
	return text.data;
}

char *
text_size(double bytes)
{
	static const char *const units[] = {"kB", "MB", "GB", "TB"};
	size_t unit = 0;

	for (bytes /= 1024; bytes >= 1024 && unit + 1 < lengthof(units); unit++)
		bytes /= 1024;
	return psprintf("%.1f %s", bytes, units[unit]);
}

char *
text_duration(double seconds)
{
	long whole = (long) seconds;

	if (whole < 60)
		return psprintf("%.*f s", whole < 10, seconds);
	if (whole < 3600)
		return psprintf("%ld min %ld s", whole / 60, whole % 60);
	return psprintf("%ld h %ld min", whole / 3600, whole / 60 % 60);
}

/* A backslash goes before each special character.  A zero quote is none. */
char *
text_quote(const char *text, char quote, const char *special)
{
	const char quotes[] = {quote, '\0'};
	PQExpBufferData quoted;

	initPQExpBuffer(&quoted);
	appendPQExpBufferStr(&quoted, quotes);
	for (; *text; text++)
	{
		if (*text == '\\' || *text == quote || strchr(special, *text))
			appendPQExpBufferChar(&quoted, '\\');
		appendPQExpBufferChar(&quoted, *text);
	}
	appendPQExpBufferStr(&quoted, quotes);
	return quoted.data;
}

/* Zero if the stream is no terminal that understands escape sequences. */
int
terminal_width(FILE *stream)
{
	const char *type = getenv("TERM");
	struct winsize size;

	if (!isatty(fileno(stream)) || (type && strcmp(type, "dumb") == 0))
		return 0;
	if (ioctl(fileno(stream), TIOCGWINSZ, &size) != 0 || size.ws_col == 0)
		return 80;
	return size.ws_col;
}

char *
text_color(FILE *stream, const char *color, const char *safe)
{
	const char *forbidden = getenv("NO_COLOR");

	if ((forbidden && *forbidden) || !terminal_width(stream))
		return pg_strdup(safe);
	return psprintf("\033[%sm%s\033[0m", color, safe);
}

double
clock_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}
