/*
 * process.h
 *		Starting other programs.
 */
#ifndef FANOUT_CLI_PROCESS_H
#define FANOUT_CLI_PROCESS_H

#include <sys/types.h>

/*
 * The embedded server's processes have its directory open as this descriptor,
 * and know it by this path.
 */
constexpr int SERVER_FD = 3;
#define SERVER_PATH "/proc/self/fd/3"

extern char *program_self(void);
extern char *program_path(const char *name);

extern void process_hand_over(int fd);
extern pid_t process_start(char *const *argv, int directory, int log,
						   bool as_server);
extern int process_wait(pid_t pid);

#endif
