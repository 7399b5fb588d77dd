# Targets for trying and developing pg_fanout. Each installs what it needs
# first, so none may rely on PGXS having been found when this file was read.

# Debian's Python packages are for this interpreter.
PYTHON3 ?= /usr/bin/python3
export PG_CONFIG

.PHONY: demo psql test bench format lint lint-c lint-scripts

demo:
	@tools/packages.sh build
	@$(PYTHON3) -m tools.demo "$(or $(SQL),examples/slow_view.sql)"

psql:
	@tools/packages.sh build
	@$(PYTHON3) -m tools.demo

test:
	@tools/packages.sh test
	$(PYTHON3) -m pytest -n 3 $(TESTS)

bench:
	@tools/packages.sh bench
	@$(PYTHON3) -m bench $(ONLY)

format:
	@tools/packages.sh lint
	clang-format -i $(SRCS) $(HDRS)

lint:
	@tools/packages.sh lint
	@$(MAKE) --no-print-directory lint-c lint-scripts

# Headers outside the checkout become system headers, which draw no warnings.
LINT_FLAGS = $(patsubst -I/%,-isystem /%,$(subst -I$(CURDIR),-I.,$(CPPFLAGS)))

lint-c:
	clang-format --dry-run -Werror $(SRCS) $(HDRS)
	$(CC) -fsyntax-only -Wall -Wextra -Wno-unused-parameter -Werror \
		$(LINT_FLAGS) $(SRCS)
	printf '%s\n' $(SRCS) | \
		xargs -P 2 -I {} clang-tidy --quiet {} -- \
		-fno-caret-diagnostics $(LINT_FLAGS)

lint-scripts:
	shellcheck .ci/run tools/*.sh
	$(PYTHON3) -m flake8
	$(PYTHON3) -m mypy
