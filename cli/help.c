/*
 * help.c
 *		The help text and the man page, from the tables of commands and options.
 */
#include "postgres_fe.h"

#include "help.h"

typedef struct Term
{
	const char *name;
	const char *meaning;
} Term;

static const char purpose[] =
	"run large PostgreSQL jobs in parallel, and finish them exactly once";

static const char description[] =
	"Jobs are kept by a private, embedded server, which starts and stops by itself,\n"
	"or with --db by a database that has the extension pg_fanout. A URL is anything\n"
	"that psql takes, and passwords are found as psql finds them. A JOB is an id or\n"
	"a name; where it is optional, the default is your latest. Ctrl-C pauses a job\n"
	"that the command has started or resumed.\n";

static const Term variables[] =
	{{"FANOUT_DB", "the default for --db"},
	 {"XDG_STATE_HOME", "has the embedded server; by default ~/.local/state"},
	 {"NO_COLOR", "turns colour off"},
	 {nullptr}};

static const struct
{
	ExitCode code;
	const char *meaning;
} exit_codes[] = {
	{EXIT_OK, "success"},
	{EXIT_JOB_FAILED, "the job failed"},
	{EXIT_USAGE, "the command line is wrong"},
	{EXIT_CONNECTION, "a server cannot be reached, or refuses the login"},
	{EXIT_REFUSED, "a server refused the request"},
	{EXIT_JOB_STOPPED, "the job was paused, cancelled or dropped by another"},
	{EXIT_SETUP, "the set-up needs a change; see fanout doctor"},
	{EXIT_SYSTEM, "a file or the embedded server gave trouble"},
	{EXIT_INTERRUPTED, "Ctrl-C"},
};

/* Of the two formats, whether this is roff. */
static bool for_man;

static void
put_text(const char *text)
{
	for (; *text; text++)
		if (for_man && *text == '\\')
			fputs("\\e", stdout);
		else if (for_man && *text == '\'')
			fputs("\\(aq", stdout);
		else if (for_man && *text == '-')
			fputs("\\-", stdout);
		else
			putchar(*text);
}

static void
put_heading(const char *heading)
{
	if (!for_man)
	{
		printf("\n%s:\n", heading);
		return;
	}
	fputs(".SH ", stdout);
	for (; *heading; heading++)
		putchar(pg_ascii_toupper(*heading));
	putchar('\n');
}

static void
put_term(const char *name, int width, const char *meaning)
{
	if (!for_man)
	{
		printf("  %-*s  %s\n", width, name, meaning);
		return;
	}
	fputs(".TP\n\\fB", stdout);
	put_text(psprintf("%s\n", name));
	fputs("\\fR", stdout);
	put_text(psprintf("%s\n", meaning));
}

static void
put_examples(const char *lines)
{
	fputs(for_man ? ".PP\n.EX\n" : "", stdout);
	for (int length; *lines; lines += length)
	{
		length = (int) strcspn(lines, "\n") + 1;
		put_text(psprintf("  %.*s", length, lines));
	}
	fputs(for_man ? ".EE\n" : "", stdout);
}

static void
put_options(const Command *command)
{
	for (const Option *entry = options; entry->name; entry++)
		if (entry->commands & command->id)
			put_term(psprintf("--%s%s%s", entry->name,
							  entry->placeholder ? " " : "",
							  entry->placeholder ? entry->placeholder : ""),
					 20, entry->help);
}

static void
put_reference(void)
{
	put_heading("Environment");
	for (const Term *variable = variables; variable->name; variable++)
		put_term(variable->name, 14, variable->meaning);
	put_heading("Exit status");
	for (size_t i = 0; i < lengthof(exit_codes); i++)
		put_term(psprintf("%d", exit_codes[i].code), 3, exit_codes[i].meaning);
}

static char *
sentence(const char *phrase)
{
	return psprintf("%c%s.\n", pg_ascii_toupper(*phrase), phrase + 1);
}

static void
put_overview(void)
{
	printf("Usage: fanout COMMAND [OPTION...] [ARGUMENT...]\n"
		   "       fanout [COMMAND] --help\n"
		   "       fanout --version\n\n%s",
		   sentence(purpose));
	put_heading("Commands");
	for (const Command *command = commands; command->name; command++)
		put_term(command->name, 6, command->summary);
	printf("\n%s", description);
	put_heading("Examples");
	for (const Command *command = commands; command->id <= CMD_COPY; command++)
		put_examples(command->examples);
	put_reference();
}

/* With no command, the overview. */
void
help_print(const Command *command)
{
	if (!command)
	{
		put_overview();
		return;
	}
	printf("Usage: fanout %s %s\n\n%s", command->name, command->usage,
		   sentence(command->summary));
	put_heading("Options");
	put_options(command);
	put_heading("Examples");
	put_examples(command->examples);
}

void
help_print_man_page(void)
{
	for_man = true;
	printf(".TH FANOUT 1 \"\" \"pg_fanout %s\"\n", FANOUT_VERSION);
	put_heading("Name");
	put_text(psprintf("fanout - %s\n", purpose));
	put_heading("Synopsis");
	for (const Command *command = commands; command->name; command++)
		put_text(
			psprintf(".B fanout %s\n%s\n.br\n", command->name, command->usage));
	put_heading("Description");
	put_text(description);
	put_heading("Commands");
	for (const Command *command = commands; command->name; command++)
	{
		put_text(psprintf(".SS fanout %s %s\n%s", command->name, command->usage,
						  sentence(command->summary)));
		put_examples(command->examples);
		put_options(command);
	}
	put_reference();
	put_heading("See also");
	puts(".BR psql (1)");
}
