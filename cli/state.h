/*
 * state.h
 *		The embedded server's files.
 */
#ifndef FANOUT_CLI_STATE_H
#define FANOUT_CLI_STATE_H

#include "pqexpbuffer.h"

extern const char *state_path(void);
extern void state_open(void);
extern void state_inherit(void);
extern bool state_is_gone(void);
extern char *state_file(const char *name);

extern bool state_lock_gate(bool wait);
extern void state_unlock_gate(void);
extern int state_claim_server(void);

extern int state_open_log(void);
extern char *state_last_error(void);

extern void state_save_password(const char *name, const char *password);
extern void state_forget_password(const char *name);
extern void state_list_passwords(PQExpBuffer names);

#endif
