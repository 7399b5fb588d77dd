/*
 * server.c
 *		How to reach a foreign server, and whether the current role may.
 *
 * The address and the credentials are those of a postgres_fdw server and user
 * mapping, and so are the rules: a role that is no superuser must prove itself
 * with a password of its own, or it could act as the server's system account.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "libpq-fe.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "compat.h"
#include "remote/server.h"

/* The server's options override these.  A dead peer shows within a minute. */
static const char *const defaults[][2] = {
	{"connect_timeout", "10"},
	{"keepalives_idle", "30"},
	{"keepalives_interval", "5"},
	{"keepalives_count", "6"},
};

static bool
is_postgres(const ForeignServer *server)
{
	return strcmp(GetForeignDataWrapper(server->fdwid)->fdwname,
				  "postgres_fdw") == 0;
}

/* May the current role run SQL of its own there? */
bool
server_is_usable(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, false);

	return is_postgres(server) &&
		   object_aclcheck(ForeignServerRelationId, server->serverid,
						   GetUserId(), ACL_USAGE) == ACLCHECK_OK;
}

void
server_require(const char *name)
{
	if (server_is_usable(name))
		return;
	if (is_postgres(GetForeignServerByName(name, false)))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_SERVER, name);
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("server \"%s\" is not a postgres_fdw server", name));
}

void
server_demand_password(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("password is required for server \"%s\"", name),
			errdetail("A role that is no superuser needs a password in its "
					  "user mapping, and the server must ask for it."));
}

static bool
is_libpq_option(const char *name)
{
	static PQconninfoOption *options;

	if (!options && !(options = PQconndefaults()))
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	for (const PQconninfoOption *option = options; option->keyword; option++)
		if (strcmp(option->keyword, name) == 0)
			return true;
	return false;
}

/* Of two values for a keyword, libpq takes the later. */
static void
address_add(Address *address, const char *keyword, const char *value)
{
	int count = 0;

	while (address->keywords[count])
		count++;
	address->keywords[count] = keyword;
	address->values[count] = value;
	if (strcmp(keyword, "connect_timeout") == 0)
		address->timeout = (int) strtol(value, nullptr, 10);
}

/* The role that this one is mapped to there. */
char *
server_user(const char *name, Oid role)
{
	ListCell *cell;

	foreach (cell,
			 GetUserMapping(role, GetForeignServerByName(name, false)->serverid)
				 ->options)
		if (strcmp(((DefElem *) lfirst(cell))->defname, "user") == 0)
			return defGetString(lfirst(cell));
	return GetUserNameFromId(role, false);
}

Address
server_address(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, false);
	UserMapping *mapping = GetUserMapping(GetUserId(), server->serverid);
	List *options = list_concat_copy(server->options, mapping->options);
	size_t size =
		(list_length(options) + lengthof(defaults) + 4) * sizeof(char *);
	Address address = {.keywords = palloc0(size),
					   .values = palloc0(size),
					   .needs_password = !superuser()};
	bool has_password = false;
	ListCell *cell;

	for (size_t i = 0; i < lengthof(defaults); i++)
		address_add(&address, defaults[i][0], defaults[i][1]);
	address_add(&address, "application_name",
				AmBackgroundWorkerProcess() ? application_name : "pg_fanout");
	address_add(&address, "user", server_user(name, GetUserId()));

	foreach (cell, options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, "password_required") == 0)
			address.needs_password &= defGetBoolean(option);
		else if (is_libpq_option(option->defname))
			address_add(&address, option->defname, defGetString(option));
		has_password |=
			strcmp(option->defname, "password") == 0 && defGetString(option)[0];
	}
	address_add(&address, "client_encoding", GetDatabaseEncodingName());

	if (address.needs_password && !has_password)
		server_demand_password(name);
	return address;
}
