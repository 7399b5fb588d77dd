/*
 * options.c
 *		The options, and reading the command line.
 *
 * This table drives the parser, the help, the man page and the calls of SQL
 * functions.  getopt_long is not used, since its complaints repeat the
 * argument, which may hold a password.
 */
#include "postgres_fe.h"

#include "help.h"
#include "options.h"

constexpr int STATEMENTS = CMD_SPLIT | CMD_EACH;
constexpr int MAKERS = STATEMENTS | CMD_COPY;
constexpr int RESTARTERS = CMD_RESUME | CMD_RETRY;
constexpr int RUNNERS = MAKERS | RESTARTERS;
constexpr int ALL = ~0;

/* clang-format off */
const Option options[] = {
	{"on", OPT_URL, "URL", STATEMENTS, USE_OWN,
	 "the database to work on, which needs no extension"},
	{"server", OPT_TEXT, "NAME", STATEMENTS, USE_PARAMETER,
	 "a postgres_fdw server, in place of --on"},
	{"keys", OPT_TEXT, "SQL", CMD_EACH, USE_OWN,
	 "a query; each row is a task, and its $1 to $n"},
	{"no-atomic", OPT_FALSE, nullptr, CMD_EACH, USE_PARAMETER,
	 "run outside a transaction, as VACUUM must"},
	{"explain", OPT_TRUE, nullptr, CMD_SPLIT, USE_OWN,
	 "show how it would be split, and run nothing"},
	{"relation", OPT_TEXT, "TABLE", CMD_SPLIT, USE_PARAMETER,
	 "the table to cut into ranges"},
	{"chunk-rows", OPT_INTEGER, "N", CMD_SPLIT, USE_PARAMETER,
	 "about how many rows a range has"},
	{"independent", OPT_TRUE, nullptr, CMD_SPLIT, USE_PARAMETER,
	 "your word that no range affects another"},
	{"from", OPT_URL, "URL", CMD_COPY, USE_OWN,
	 "the database to read"},
	{"to", OPT_URL, "URL", CMD_COPY, USE_OWN,
	 "the database to write"},
	{"source-server", OPT_TEXT, "NAME", CMD_COPY, USE_PARAMETER,
	 "a postgres_fdw server, in place of --from"},
	{"target-server", OPT_TEXT, "NAME", CMD_COPY, USE_PARAMETER,
	 "a postgres_fdw server, in place of --to"},
	{"schema", OPT_TEXT, "NAME", CMD_COPY, USE_OWN,
	 "copy all the tables of this schema"},
	{"to-schema", OPT_TEXT, "NAME", CMD_COPY, USE_OWN,
	 "the target's schema, if not the source's"},
	{"to-table", OPT_TEXT, "NAME", CMD_COPY, USE_OWN,
	 "the target's name, if not the source's"},
	{"mode", OPT_TEXT, "MODE", CMD_COPY, USE_PARAMETER,
	 "new (the default), append or replace"},
	{"filter", OPT_TEXT, "SQL", CMD_COPY, USE_PARAMETER,
	 "a condition on the rows, as after WHERE"},
	{"columns", OPT_LIST, "A,B", CMD_COPY, USE_PARAMETER,
	 "the columns to copy"},
	{"no-consistent", OPT_FALSE, nullptr, CMD_COPY, USE_PARAMETER,
	 "hold no snapshot"},
	{"chunk-bytes", OPT_INTEGER, "N", CMD_COPY, USE_PARAMETER,
	 "about how many bytes a task reads"},
	{"key", OPT_TEXT, "A,B", CMD_SPLIT | CMD_COPY, USE_PARAMETER,
	 "the columns to cut by"},
	{"name", OPT_TEXT, "NAME", MAKERS, USE_PARAMETER,
	 "a name for the job"},
	{"all", OPT_TRUE, nullptr, CMD_JOBS, USE_OWN,
	 "list child jobs and old ones too"},
	{"steps", OPT_LIST, "A,B", CMD_RESUME, USE_PARAMETER,
	 "the steps of a flow to run again"},
	{"task", OPT_INTEGER, "N", CMD_RETRY, USE_PARAMETER,
	 "only this task"},
	{"force", OPT_TRUE, nullptr, CMD_DROP, USE_OWN,
	 "even if it runs, or its servers cannot be reached"},
	{"output", OPT_TEXT, "FILE", CMD_REPORT, USE_OWN,
	 "by default fanout-JOB.html; - is standard output"},
	{"on", OPT_URL, "URL", RESTARTERS | CMD_DROP, USE_OWN,
	 "the job's --on again, for its password"},
	{"from", OPT_URL, "URL", RESTARTERS | CMD_DROP, USE_OWN,
	 "the job's --from again"},
	{"to", OPT_URL, "URL", RESTARTERS | CMD_DROP, USE_OWN,
	 "the job's --to again"},
	{"on", OPT_URL, "URL", CMD_DOCTOR, USE_OWN,
	 "check a database to work on"},
	{"from", OPT_URL, "URL", CMD_DOCTOR, USE_OWN,
	 "check a database to copy from"},
	{"to", OPT_URL, "URL", CMD_DOCTOR, USE_OWN,
	 "check a database to copy to"},

	{"workers", OPT_INTEGER, "N", RUNNERS, USE_SETTING,
	 "the most tasks at once; by default, measured"},
	{"retries", OPT_INTEGER, "N", RUNNERS, USE_SETTING,
	 "further attempts at a task after an error"},
	{"timeout", OPT_TEXT, "TIME", RUNNERS, USE_SETTING,
	 "for one attempt at one task, such as 5min"},
	{"deadline", OPT_TEXT, "TIME", RUNNERS, USE_SETTING,
	 "for the whole job"},
	{"priority", OPT_INTEGER, "N", RUNNERS, USE_SETTING,
	 "from -10 to 10"},
	{"max-failures", OPT_INTEGER, "N", RUNNERS, USE_SETTING,
	 "stop when more tasks than this have failed"},
	{"max-task-rate", OPT_TEXT, "N", RUNNERS, USE_SETTING,
	 "the most tasks a second"},
	{"max-row-rate", OPT_TEXT, "N", RUNNERS, USE_SETTING,
	 "the most rows a second"},
	{"max-lag", OPT_TEXT, "LAG", RUNNERS, USE_SETTING,
	 "wait while a standby is this time or size behind"},
	{"pause-when", OPT_TEXT, "SQL", RUNNERS, USE_SETTING,
	 "wait while this query is true"},

	{"detach", OPT_TRUE, nullptr, RUNNERS, USE_OWN,
	 "print the job's id, and leave it running"},
	{"quiet", OPT_TRUE, nullptr, RUNNERS | CMD_WATCH, USE_OWN,
	 "show no progress"},
	{"json", OPT_TRUE, nullptr, ALL & ~CMD_PSQL, USE_OWN,
	 "print the result as JSON"},
	{"db", OPT_URL, "URL", ALL, USE_OWN,
	 "use this database's pg_fanout, not the embedded one"},
	{"help", OPT_TRUE, nullptr, ALL, USE_OWN,
	 "show a command's options and examples"},
	{nullptr}
};
/* clang-format on */

static const char *values[lengthof(options)];

/* NULL if it was not given. */
const char *
option_value(const Option *entry)
{
	return values[entry - options];
}

/* The same, by name. */
const char *
option(const char *name)
{
	for (const Option *entry = options; entry->name; entry++)
		if (option_value(entry) && strcmp(entry->name, name) == 0)
			return option_value(entry);
	return nullptr;
}

char *
option_sql_name(const Option *entry)
{
	char *name =
		pg_strdup(entry->name + (entry->type == OPT_FALSE ? strlen("no-") : 0));

	for (char *dash = name; (dash = strchr(dash, '-')) != nullptr;)
		*dash = '_';
	return name;
}

/* As much of a wrong word as is surely no password. */
static char *
word_shown(const char *word)
{
	int length = (int) strcspn(word, "=:@ ");

	return psprintf("%.*s%s", length, word, word[length] ? "..." : "");
}

/* The entry for --name or --name=value, for any of these commands. */
static const Option *
option_find(const char *word, int wanted)
{
	size_t length = strcspn(word, "=");

	if (strcmp(word, "-h") == 0 || strcmp(word, "-?") == 0)
		return option_find("--help", wanted);
	for (const Option *entry = options; entry->name; entry++)
		if ((entry->commands & wanted) && strlen(entry->name) + 2 == length &&
			word[1] == '-' && strncmp(entry->name, word + 2, length - 2) == 0)
			return entry;
	return nullptr;
}

static bool
is_integer(const char *value)
{
	value += *value == '-';
	return *value && strspn(value, "0123456789") == strlen(value);
}

static bool
is_url(const char *word)
{
	return strncmp(word + strcspn(word, ":' "), "://", 3) == 0;
}

/* Takes an option and its value from the words, and returns how many. */
static int
option_take(const Command *command, char **words)
{
	const Option *entry =
		option_find(words[0], command ? (int) command->id : ALL);
	char *equals = strchr(words[0], '=');
	char *value = equals ? equals + 1 : words[1];

	if (!entry || (!command && entry->commands != ALL))
		fail(EXIT_USAGE, "unknown option %s; see \"fanout %s%s--help\"",
			 word_shown(words[0]), command ? command->name : "",
			 command ? " " : "");
	if (option_value(entry))
		fail(EXIT_USAGE, "--%s is given twice", entry->name);
	if (!entry->placeholder)
	{
		if (equals)
			fail(EXIT_USAGE, "--%s takes no value", entry->name);
		values[entry - options] = entry->type == OPT_TRUE ? "true" : "false";
		return 1;
	}

	if (!value || !*value ||
		(!equals && *value == '-' && option_find(value, ALL)))
		fail(EXIT_USAGE, "--%s needs a value", entry->name);
	if (entry->type == OPT_INTEGER && !is_integer(value))
		fail(EXIT_USAGE, "--%s needs a whole number, not \"%s\"", entry->name,
			 word_shown(value));
	if (entry->type != OPT_URL && is_url(value))
		fail(EXIT_USAGE, "--%s takes no URL", entry->name);
	values[entry - options] = pg_strdup(value);

	/* From now on, ps does not show it. */
	if (entry->type == OPT_URL)
		memset(value, 'x', strlen(value));
	return equals ? 1 : 2;
}

static const Command *
command_find(const char *name)
{
	for (const Command *command = commands; command->name; command++)
		if (strcmp(command->name, name) == 0)
			return command;
	fail(EXIT_USAGE, "unknown command \"%s\"; see \"fanout --help\"",
		 word_shown(name));
}

/* SQL may begin with a comment, which ends with a newline. */
static bool
is_option(const char *word)
{
	return word[0] == '-' && word[1] && word[strcspn(word, "=\n")] != '\n' &&
		   strncmp(word, "-- ", 3) != 0;
}

static void
arguments_check(const Command *command, char **arguments, int count)
{
	/* psql takes URLs too, but would take its first argument for a user's name. */
	for (int i = 0; i < count && (i == 0 || command->id != CMD_PSQL); i++)
		if (is_url(arguments[i]) && !is_option(arguments[i]))
			fail(EXIT_USAGE,
				 "a URL must follow an option; see \"fanout %s --help\"",
				 command->name);
	if (count < command->least || count > command->most)
		fail(EXIT_USAGE, "too %s arguments; usage: fanout %s %s",
			 count < command->least ? "few" : "many", command->name,
			 command->usage);
}

/* Returns the command and its arguments, unless all that is wanted is help. */
const Command *
options_parse(int argc, char **argv, char ***arguments)
{
	const Command *command = nullptr;
	bool wants_help = false;
	bool more_options = true;
	int count = 0;

	*arguments = pg_malloc0(argc * sizeof(char *));
	for (int i = 1; i < argc;)
		if (more_options && strcmp(argv[i], "--") == 0)
		{
			more_options = false;
			i++;
		}
		else if (more_options && is_option(argv[i]))
			i += option_take(command, argv + i);
		else if (command)
			(*arguments)[count++] = argv[i++];
		else if (strcmp(argv[i++], "help") == 0)
			wants_help = true;
		else
			command = command_find(argv[i - 1]);

	if (wants_help || option("help"))
	{
		help_print(command);
		quit(EXIT_OK);
	}
	if (!command)
		fail(EXIT_USAGE, "no command is given; see \"fanout --help\"");
	arguments_check(command, *arguments, count);
	return command;
}
