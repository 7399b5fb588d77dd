/*
 * help.h
 *		The help text and the man page.
 */
#ifndef FANOUT_CLI_HELP_H
#define FANOUT_CLI_HELP_H

#include "options.h"

extern void help_print(const Command *command);
extern void help_print_man_page(void);

#endif
