/*
 * commands.h
 *		The functions that run the commands.
 */
#ifndef FANOUT_CLI_COMMANDS_H
#define FANOUT_CLI_COMMANDS_H

#include "fail.h"

extern ExitCode command_split(char **arguments);
extern ExitCode command_each(char **arguments);
extern ExitCode command_copy(char **arguments);
extern ExitCode command_jobs(char **arguments);
extern ExitCode command_show(char **arguments);
extern ExitCode command_watch(char **arguments);
extern ExitCode command_pause(char **arguments);
extern ExitCode command_resume(char **arguments);
extern ExitCode command_cancel(char **arguments);
extern ExitCode command_retry(char **arguments);
extern ExitCode command_drop(char **arguments);
extern ExitCode command_report(char **arguments);
extern ExitCode command_doctor(char **arguments);
extern ExitCode command_psql(char **arguments);

#endif
