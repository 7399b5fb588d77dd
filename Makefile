EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" pg_fanout.control)
SRCS := $(sort $(shell find src -name '*.c'))
HDRS := $(sort $(shell find src -name '*.h'))

C_STANDARD = -std=gnu23
OLDEST_GCC = 16

# The install script is these files, joined in this order.
SCHEMA := $(addprefix sql/, store.sql jobs.sql control.sql views.sql \
	queue.sql flow.sql mermaid.sql split.sql copy.sql grants.sql)

MODULE_big = pg_fanout
OBJS = $(SRCS:.c=.o)
EXTENSION = pg_fanout
DATA = $(wildcard sql/upgrades/*.sql)
DATA_built = sql/pg_fanout--$(EXTVERSION).sql
PG_CPPFLAGS = -Isrc -I$(libpq_srcdir) -DFANOUT_VERSION='"$(EXTVERSION)"'
PG_CFLAGS = $(C_STANDARD)

# Calls between our files stay ours, whatever else the server has loaded.
SHLIB_LINK = -Wl,-Bsymbolic $(libpq)

# Debuggers find a package's symbols by this, which not every GCC adds.
PG_LDFLAGS = -Wl,--build-id

# Nothing here is worth inlining into a query.
override with_llvm = no

include oracle/oracle.mk

# "make demo" and "make test" must get as far as installing PostgreSQL.
# PG=18 stands for that version from conda-forge, which is fetched if need be.
ifdef PG
override PG_CONFIG := $(shell tools/postgres.sh $(PG))
ifeq ($(PG_CONFIG),)
$(error could not get PostgreSQL $(PG))
endif
endif
PG_CONFIG ?= pg_config
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
ifdef PGXS
include $(PGXS)
include tools/conda/conda.mk
else
all install:
	$(error no PGXS from $(PG_CONFIG): run "tools/packages.sh build", or set PG_CONFIG)
endif

$(OBJS): $(HDRS)

sql/pg_fanout--$(EXTVERSION).sql: $(SCHEMA)
	cat $^ > $@

include cli/cli.mk

# Objects that were compiled for another version are out of date.
$(OBJS) $(CLI_OBJS): build/built-for

# The compiler is checked only for a new build: sudo may not have it on its path.
.PHONY: always
build/built-for: always
	@mkdir -p build
	@echo $(MAJORVERSION) | cmp -s - $@ || \
		{ $(check_compiler) && echo $(MAJORVERSION) > $@; }

check_compiler = [ "$$(echo __GNUC__ | $(CC) -E -P -)" -ge $(OLDEST_GCC) ] || \
	{ echo "pg_fanout needs GCC $(OLDEST_GCC) or later:" \
		"put it on the path as gcc, or set CC" >&2; exit 1; }

include tools/dev.mk
include tools/dist.mk
