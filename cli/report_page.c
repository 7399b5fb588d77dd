/*
 * report_page.c
 *	  Writing text and numbers into a report.
 *
 * Whatever a user wrote reaches the page through page_fill, which escapes it.
 */
#include "postgres_fe.h"

#include <math.h>

#include "report_page.h"

const char *
record_text(Record record, const char *column)
{
	return PQgetvalue(record.result, record.row,
					  PQfnumber(record.result, column));
}

double
record_number(Record record, const char *column)
{
	return strtod(record_text(record, column), nullptr);
}

bool
record_has(Record record, const char *column)
{
	return *record_text(record, column) != '\0';
}

void
page_print(const Page *page, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(page->out, format, arguments);
	va_end(arguments);
}

/* Control characters become symbols, since the page may go to a terminal. */
static void
page_text(const Page *page, const char *text)
{
	for (const unsigned char *c = (const unsigned char *) text; *c; c++)
	{
		if (strchr("&<>\"'", *c))
			page_print(page, "&#%d;", *c);
		else if (*c == '\r' && c[1] == '\n')
			continue;
		else if (*c < ' ' && *c != '\n' && *c != '\t')
			page_print(page, "&#%d;", 0x2400 + *c);
		else if (*c == 0x7F || (*c == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0))
		{
			page_print(page, "&#xFFFD;");
			c += *c == 0xC2;
		}
		else
			fputc(*c, page->out);
	}
}

void
page_count(const Page *page, double count)
{
	if (count < 1000)
		page_print(page, "%.0f", count);
	else
	{
		page_count(page, floor(count / 1000));
		page_print(page, ",%03.0f", fmod(count, 1000));
	}
}

void
page_duration(const Page *page, double seconds)
{
	static const struct
	{
		double seconds;
		const char *name;
	} units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};
	double rounded = round(seconds);
	int unit = 0;
	double rest;

	if (seconds > 0 && seconds < 0.9995)
		page_print(page, "%.3g ms", seconds * 1000);
	else if (seconds < 59.95)
		page_print(page, "%.3g s", Max(seconds, 0));
	else
	{
		while (rounded < units[unit].seconds)
			unit++;
		page_print(page, "%.0f %s", floor(rounded / units[unit].seconds),
				   units[unit].name);
		rest =
			floor(fmod(rounded, units[unit].seconds) / units[unit + 1].seconds);
		if (rest > 0)
			page_print(page, " %.0f %s", rest, units[unit + 1].name);
	}
}

/*
 * Writes HTML in which {column} stands for that column as text, {#column} as a
 * count and {@column} as a duration. What is between [ and ] is left out if
 * the first column in it is NULL or empty.
 */
void
page_fill(const Page *page, const char *template, Record record)
{
	for (const char *c = template; *c; c++)
	{
		const char *field = *c == '[' ? strchr(c, '{') : c;
		const char *name;
		char *column;

		if (*field != '{')
		{
			if (*c != ']')
				fputc(*c, page->out);
			continue;
		}
		name = field + strspn(field, "{#@");
		column = pnstrdup(name, strcspn(name, "}"));
		if (!record_has(record, column))
			c = strchr(c, *c == '[' ? ']' : '}');
		else if (*c == '{')
		{
			if (c[1] == '#')
				page_count(page, record_number(record, column));
			else if (c[1] == '@')
				page_duration(page, record_number(record, column));
			else
				page_text(page, record_text(record, column));
			c = strchr(c, '}');
		}
		pfree(column);
	}
}
