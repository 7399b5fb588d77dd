# The extension pg_fanout_oracle. Its version is pg_fanout's.

ORACLE_SCHEMA := $(addprefix oracle/, parse.sql request_type.sql xpp.sql \
	parallel_store.sql parallel_chunks.sql parallel_statement.sql parallel_run.sql \
	dbms_parallel_execute.sql)
ORACLE_SCRIPT := oracle/pg_fanout_oracle--$(EXTVERSION).sql

EXTENSION += oracle/pg_fanout_oracle
DATA_built += $(ORACLE_SCRIPT)

$(ORACLE_SCRIPT): $(ORACLE_SCHEMA)
	cat $^ > $@

.DEFAULT_GOAL := all
