/*
 * keeper.h
 *		A short-lived process that looks after one database.
 */
#ifndef FANOUT_KEEPER_H
#define FANOUT_KEEPER_H

extern void keeper_forget(Oid database);
extern PGDLLEXPORT void fanout_keeper_main(Datum arg);

#endif
