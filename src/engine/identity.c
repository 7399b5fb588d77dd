/*
 * identity.c
 *		Giving a worker the role and the settings of a job's submitter.
 *
 * A worker logs in as the job's owner.  One that logged in as a superuser and
 * switched roles could be switched back by the task.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_db_role_setting.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc_tables.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "engine/arguments.h"
#include "engine/identity.h"
#include "engine/transaction.h"

/*
 * A setting is kept as "name=value", after this mark if it takes privileges.
 * Without the mark it is set as any user could set it: a placeholder that some
 * user made must not gain the rights of a definer function's owner.
 */
constexpr char PRIVILEGED = '!';

/* Instead: it only overrides the owner's defaults, and is not for other servers. */
constexpr char DOMESTIC = '~';

/* These are about the submitter's connection, not about its statements. */
static const char *const left_out[] = {
	"application_name",
	"client_connection_check_interval",
	"client_encoding",
	"exit_on_error",
	"idle_in_transaction_session_timeout",
	"idle_session_timeout",
	"lock_timeout",
	"role",
	"session_authorization",
	"statement_timeout",
	"transaction_timeout",
};

/* These are kept even at their defaults, which a reload could change. */
static const char *const pinned[] = {"DateStyle", "IntervalStyle", "TimeZone",
									 "search_path"};

static bool in_doubt;

static bool
is_among(const char *name, const char *const *names, int count)
{
	for (int i = 0; i < count; i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

void
identity_require_connect(Oid role)
{
	if (object_aclcheck(DatabaseRelationId, MyDatabaseId, role, ACL_CONNECT) !=
		ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for database \"%s\"",
					   get_database_name(MyDatabaseId)),
				errdetail("A job's workers connect as role \"%s\", which lacks "
						  "the CONNECT privilege.",
						  GetUserNameFromId(role, false)));
}

static bool
setting_is_chosen(const struct config_generic *setting)
{
	return setting->source > PGC_S_ARGV ||
		   is_among(setting->name, pinned, lengthof(pinned));
}

static bool
setting_is_carried(const struct config_generic *setting, bool other_role)
{
	if (setting->context < PGC_SUSET || (setting->flags & GUC_NO_RESET_ALL))
		return false;

	/* The owner may have defaults of its own, which this session lacks. */
	if (!setting_is_chosen(setting) &&
		!(other_role && setting->context == PGC_USERSET))
		return false;

	return !is_among(setting->name, left_out, lengthof(left_out)) &&
		   strncmp(setting->name, "tcp_", 4) != 0 &&
		   (setting->context == PGC_USERSET ||
			pg_parameter_aclcheck(setting->name, GetUserId(), ACL_SET) ==
				ACLCHECK_OK);
}

/* The settings that a worker would not get by logging in. */
ArrayType *
identity_capture(void)
{
	bool other_role = GetUserId() != GetAuthenticatedUserId();
	int count;
	struct config_generic **settings = get_guc_variables(&count);
	Datum *items = palloc(count * sizeof(Datum));
	int nitems = 0;

	for (int i = 0; i < count; i++)
	{
		const char *name = settings[i]->name;
		const char *value;

		if (!setting_is_carried(settings[i], other_role) ||
			!(value = GetConfigOption(name, false, false)))
			continue;
		items[nitems++] = CStringGetTextDatum(
			settings[i]->context == PGC_SUSET
				? psprintf("%c%s=%s", PRIVILEGED, name, value)
			: setting_is_chosen(settings[i])
				? psprintf("%s=%s", name, value)
				: psprintf("%c%s=%s", DOMESTIC, name, value));
	}
	return construct_array(items, nitems, TEXTOID, -1, false, TYPALIGN_INT);
}

/* Those of them that are for another server, as "name=value". */
List *
identity_exports(ArrayType *session)
{
	char **settings = arguments_to_strings(session);
	List *exports = NIL;

	for (int i = 0; i < array_count(session); i++)
		if (settings[i][0] != PRIVILEGED && settings[i][0] != DOMESTIC &&
			strncmp(settings[i],
					"synchronous_commit=", strlen("synchronous_commit=")) != 0)
			exports = lappend(exports, settings[i]);
	return exports;
}

/* Settings from ALTER ROLE, for one role in place of another's. */
static void
settings_change_role(List *names, List *values, Oid role)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	ListCell *name;
	ListCell *value;
	int count;
	struct config_generic **settings = get_guc_variables(&count);

	for (int i = 0; i < count; i++)
	{
		const char *before = "";

		if (settings[i]->source != PGC_S_USER &&
			settings[i]->source != PGC_S_DATABASE_USER)
			continue;
		forboth (name, names, value, values)
		{
			if (strcmp(lfirst(name), settings[i]->name) == 0)
				before = lfirst(value);
		}
		settings[i]->source = settings[i]->reset_source = PGC_S_FILE;
		SetConfigOption(settings[i]->name, before, PGC_SUSET, PGC_S_FILE);
	}

	ApplySetting(GetActiveSnapshot(), MyDatabaseId, role, catalog,
				 PGC_S_DATABASE_USER);
	ApplySetting(GetActiveSnapshot(), InvalidOid, role, catalog, PGC_S_USER);
	ApplySetting(GetActiveSnapshot(), MyDatabaseId, InvalidOid, catalog,
				 PGC_S_DATABASE);
	table_close(catalog, AccessShareLock);
}

/*
 * Before PostgreSQL 17, a role without LOGIN cannot be connected as.  So we
 * connect as the bootstrap superuser, and replace every trace of it.
 */
static void
identity_connect_by_replacing(Oid database, Oid role)
{
	List *names = NIL;
	List *values = NIL;
	int count;
	struct config_generic **settings = get_guc_variables(&count);

#ifdef USE_ASSERT_CHECKING
	ereport(
		FATAL, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg(
			"a role without LOGIN cannot run jobs on a build with assertions"));
#endif

	for (int i = 0; i < count; i++)
	{
		const char *value = GetConfigOption(settings[i]->name, false, false);

		names = lappend(names, pstrdup(settings[i]->name));
		values = lappend(values, pstrdup(value ? value : ""));
	}
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);

	transaction_begin();
	settings_change_role(names, values, role);
	authenticated_user_replace(role);
	transaction_commit();
}

static void
identity_connect_without_login(Oid database, Oid role)
{
	if (BGWORKER_BYPASS_ROLELOGINCHECK != 0)
		BackgroundWorkerInitializeConnectionByOid(
			database, role, BGWORKER_BYPASS_ROLELOGINCHECK);
	else
		identity_connect_by_replacing(database, role);
}

static void
identity_doubt(Datum arg, int cache, uint32 hash)
{
	in_doubt = true;
}

void
identity_connect(Oid database, Oid role, bool can_login)
{
	if (can_login)
		BackgroundWorkerInitializeConnectionByOid(database, role, 0);
	else
		identity_connect_without_login(database, role);

	CacheRegisterSyscacheCallback(AUTHOID, identity_doubt, 0);
	CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, identity_doubt, 0);
	CacheRegisterSyscacheCallback(DATABASEOID, identity_doubt, 0);

	/* A change that came while we were connecting called nobody back. */
	in_doubt = true;
}

/* Has a role or a database changed since identity_verify? */
bool
identity_is_in_doubt(void)
{
	return in_doubt;
}

/* Raises an error if our role could no longer connect. */
void
identity_verify(void)
{
	Oid role = GetAuthenticatedUserId();

	if (!in_doubt)
		return;
	in_doubt = false;
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("role with OID %u does not exist", role));
	identity_require_connect(role);
}

/* As if the client had sent it when connecting: RESET comes back to it. */
static void
setting_fix(const char *name, const char *value, GucContext context)
{
	set_config_option(name, value, context, PGC_S_CLIENT, GUC_ACTION_SET, true,
					  ERROR, false);
}

void
identity_assume(const Job *job)
{
	char **settings = arguments_to_strings(job->session);

	transaction_begin();
	process_session_preload_libraries();
	SetConfigOption("role", "none", PGC_USERSET, PGC_S_OVERRIDE);
	setting_fix("client_encoding", GetDatabaseEncodingName(), PGC_USERSET);
	setting_fix("exit_on_error", "off", PGC_USERSET);
	setting_fix("application_name",
				psprintf("pg_fanout job " INT64_FORMAT, job->id), PGC_USERSET);

	for (int i = 0; i < array_count(job->session); i++)
	{
		char *name = settings[i];
		char *value = strchr(name, '=');
		bool privileged = name[0] == PRIVILEGED;

		*value++ = '\0';
		name += privileged || name[0] == DOMESTIC;

		/* A later version of PostgreSQL may have dropped the setting. */
		if (strchr(name, '.') || GetConfigOption(name, true, false))
			setting_fix(name, value,
						privileged && superuser() ? PGC_SUSET : PGC_USERSET);
	}
	transaction_commit();
}
