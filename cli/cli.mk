# The command "fanout". It shares no code with the extension.

CLI_SRCS := $(sort $(wildcard cli/*.c))
CLI_HDRS := $(sort $(wildcard cli/*.h))
CLI_OBJS := $(CLI_SRCS:.c=.o)

# Where the embedded server's programs are, if not beside the command.
override CPPFLAGS += -DPG_BINDIR='"$(bindir)"'

.PHONY: install-cli uninstall-cli clean-cli

ifdef PGXS
all: cli/fanout cli/fanout.1
install: install-cli
uninstall: uninstall-cli
clean: clean-cli
endif

$(CLI_OBJS): $(CLI_HDRS)

cli/fanout: $(CLI_OBJS)
	$(CC) $(CFLAGS) $^ -L$(pkglibdir) -L$(libdir) -lpgcommon -lpgport $(libpq) \
		$(LDFLAGS) $(LDFLAGS_EX) -lm -o $@

cli/fanout.1: cli/fanout
	cli/fanout --man > $@

install-cli: cli/fanout cli/fanout.1
	$(MKDIR_P) '$(DESTDIR)$(bindir)' '$(DESTDIR)$(mandir)/man1'
	$(INSTALL_DATA) cli/fanout.1 '$(DESTDIR)$(mandir)/man1/fanout.1'
	$(INSTALL_PROGRAM) cli/fanout '$(DESTDIR)$(bindir)/fanout'

uninstall-cli:
	rm -f '$(DESTDIR)$(bindir)/fanout' '$(DESTDIR)$(mandir)/man1/fanout.1'

clean-cli:
	rm -f cli/fanout cli/fanout.1 $(CLI_OBJS)
