/*
 * guard.h
 *		Watching a task for tables that a done mark cannot vouch for.
 */
#ifndef FANOUT_GUARD_H
#define FANOUT_GUARD_H

extern void guard_install(void);
extern void guard_begin(int64 root, bool atomic);
extern void guard_end(void);
extern void guard_note_commit(void);
extern bool guard_saw_commit(void);
extern void guard_refuse_foreign(Oid relid);

#endif
