/*
 * table.c
 *		Printing a query's result.
 */
#include "postgres_fe.h"

#include "catalog/pg_type_d.h"

#include "options.h"
#include "table.h"
#include "text.h"

/* For any column but the last, which has what is left of a terminal. */
constexpr int MAX_WIDTH = 40;
constexpr int MIN_LAST_WIDTH = 20;

const char *
table_state_color(const char *state)
{
	if (strcmp(state, "succeeded") == 0 || strcmp(state, "ok") == 0)
		return COLOR_GREEN;
	if (strcmp(state, "failed") == 0 || strcmp(state, "problem") == 0)
		return COLOR_RED;
	return COLOR_YELLOW;
}

/* Row -1 is the heading. */
static char *
cell_text(const PGresult *result, int row, int column)
{
	return text_safe(row < 0 ? PQfname(result, column)
							 : PQgetvalue(result, row, column));
}

static char *
cell_colored(const PGresult *result, int row, int column, char *text)
{
	return row >= 0 && strcmp(PQfname(result, column), "state") == 0
			   ? text_color(stdout, table_state_color(text), text)
			   : text;
}

static int
column_width(const PGresult *result, int column)
{
	int width = 0;

	for (int row = -1; row < PQntuples(result); row++)
	{
		char *text = cell_text(result, row, column);

		width = Max(width, text_width(text));
		free(text);
	}
	return width;
}

static void
cell_print(const PGresult *result, int row, int column, int width)
{
	Oid type = PQftype(result, column);
	bool is_number = type == INT4OID || type == INT8OID || type == NUMERICOID;
	bool is_last = column == PQnfields(result) - 1;
	char *text = text_clip(cell_text(result, row, column), width);
	int padding = width - text_width(text);

	printf("%*s%s%*s%s", is_number ? padding : 0, "",
		   cell_colored(result, row, column, text),
		   is_number || is_last ? 0 : padding, "", is_last ? "\n" : "  ");
}

/* With a title, nothing is printed if there are no rows. */
void
table_print(const PGresult *result, const char *title)
{
	int count = PQnfields(result);
	int room = terminal_width(stdout);
	int *widths;

	if (title && PQntuples(result) == 0)
		return;
	if (title)
		printf("\n%s:\n", title);

	widths = pg_malloc(count * sizeof(int));
	for (int i = 0, used = 0; i < count; used += widths[i++] + 2)
	{
		widths[i] = column_width(result, i);
		if (i < count - 1)
			widths[i] = Min(widths[i], MAX_WIDTH);
		else if (room && !title)
			widths[i] = Min(widths[i], Max(room - used, MIN_LAST_WIDTH));
	}
	for (int row = -1; row < PQntuples(result); row++)
		for (int i = 0; i < count; i++)
			cell_print(result, row, i, widths[i]);
	free(widths);
}

/* The first row, a column a line, without its NULLs. */
void
table_print_fields(const PGresult *result)
{
	for (int i = 0; i < PQnfields(result); i++)
		if (!PQgetisnull(result, 0, i))
			printf("%-12s %s\n", PQfname(result, i),
				   cell_colored(result, 0, i, cell_text(result, 0, i)));
}

char *
table_json_string(const char *text)
{
	return text_safe(text_quote(text, '"', ""));
}

/* The first column, as lines or as a JSON array. */
void
table_print_lines(const PGresult *result)
{
	if (!option("json"))
	{
		for (int row = 0; row < PQntuples(result); row++)
			puts(cell_text(result, row, 0));
		return;
	}
	putchar('[');
	for (int row = 0; row < PQntuples(result); row++)
		printf("%s%s", row > 0 ? ", " : "",
			   table_json_string(PQgetvalue(result, row, 0)));
	puts("]");
}
