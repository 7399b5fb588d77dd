# Targets for trying and developing pg_fanout. Each installs what it needs
# first, so none may rely on PGXS having been found when this file was read.

# Debian's Python packages are for this interpreter.
PYTHON3 ?= /usr/bin/python3
CLANG_FORMAT ?= clang-format-22
CLANG_TIDY ?= clang-tidy-22
export PG_CONFIG

C_SRCS = $(SRCS) $(CLI_SRCS)
C_HDRS = $(HDRS) $(CLI_HDRS)

.PHONY: demo psql test sanitize chaos bench format lint lint-c lint-scripts

demo:
	@tools/packages.sh build
	@$(PYTHON3) -m tools.demo "$(or $(SQL),examples/slow_view.sql)"

psql:
	@tools/packages.sh build
	@$(PYTHON3) -m tools.demo

test:
	@tools/packages.sh test
	$(PYTHON3) -m pytest -n 3 $(TESTS)

# The tests, with AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize:
	@tools/packages.sh test
	@reports=$$(mktemp -d) && trap 'rm -r "$$reports"' EXIT && \
	chmod 1733 "$$reports" && \
	SANITIZER_REPORTS="$$reports" $(PYTHON3) -m pytest -n 2 $(TESTS); \
	status=$$?; \
	for report in "$$reports"/*; do \
		[ ! -f "$$report" ] || { cat "$$report"; status=1; }; \
	done; \
	exit $$status

# Jobs under random faults: so many FAULTS for each of the SEEDS.
chaos:
	@tools/packages.sh test
	@PYTHONPATH=test $(PYTHON3) -m chaos $(FAULTS:%=--faults %) $(SEEDS)

bench:
	@tools/packages.sh bench
	@$(PYTHON3) -m bench $(ONLY)

format:
	@tools/packages.sh lint
	$(CLANG_FORMAT) -i $(C_SRCS) $(C_HDRS)

lint:
	@tools/packages.sh lint
	@$(MAKE) --no-print-directory lint-c lint-scripts

# Headers outside the checkout become system headers, which draw no warnings.
LINT_FLAGS = $(C_STANDARD) \
	$(patsubst -I/%,-isystem /%,$(subst -I$(CURDIR),-I.,$(CPPFLAGS)))

lint-c:
	tools/layers.sh
	$(CLANG_FORMAT) --dry-run -Werror $(C_SRCS) $(C_HDRS)
	$(CC) -fsyntax-only -Wall -Wextra -Wno-unused-parameter -Werror \
		$(LINT_FLAGS) $(C_SRCS)
	printf '%s\n' $(C_SRCS) | \
		xargs -P 2 -I {} $(CLANG_TIDY) --quiet {} -- \
		-fno-caret-diagnostics $(LINT_FLAGS)

lint-scripts:
	shellcheck .ci/run tools/*.sh
	$(PYTHON3) -m flake8
	$(PYTHON3) -m mypy
