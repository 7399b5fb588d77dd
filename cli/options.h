/*
 * options.h
 *		The commands and their options.
 */
#ifndef FANOUT_CLI_OPTIONS_H
#define FANOUT_CLI_OPTIONS_H

#include "fail.h"

typedef enum CommandBit
{
	CMD_SPLIT = 1 << 0,
	CMD_EACH = 1 << 1,
	CMD_COPY = 1 << 2,
	CMD_JOBS = 1 << 3,
	CMD_SHOW = 1 << 4,
	CMD_WATCH = 1 << 5,
	CMD_PAUSE = 1 << 6,
	CMD_RESUME = 1 << 7,
	CMD_CANCEL = 1 << 8,
	CMD_RETRY = 1 << 9,
	CMD_DROP = 1 << 10,
	CMD_REPORT = 1 << 11,
	CMD_DOCTOR = 1 << 12,
	CMD_PSQL = 1 << 13
} CommandBit;

typedef struct Command
{
	CommandBit id;
	const char *name;
	ExitCode (*run)(char **arguments); /* NULL ends them */
	int least, most;				   /* how many it takes */
	const char *usage;
	const char *summary;
	const char *examples;
} Command;

typedef enum OptionType
{
	OPT_TRUE,  /* a flag */
	OPT_FALSE, /* a flag that turns a parameter off */
	OPT_TEXT,
	OPT_INTEGER,
	OPT_LIST, /* with commas between the items */
	OPT_URL
} OptionType;

/* What becomes of an option, beyond what its command does with it. */
typedef enum OptionUse
{
	USE_OWN,
	USE_PARAMETER, /* of the SQL function that does the command's work */
	USE_SETTING	   /* for fanout.configure */
} OptionUse;

typedef struct Option
{
	const char *name;
	OptionType type;
	const char *placeholder;
	int commands;
	OptionUse use;
	const char *help;
} Option;

/* Each ends with an entry that has no name. */
extern const Command commands[];
extern const Option options[];

extern const Command *options_parse(int argc, char **argv, char ***arguments);
extern const char *option(const char *name);
extern const char *option_value(const Option *entry);
extern char *option_sql_name(const Option *entry);

#endif
