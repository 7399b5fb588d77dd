# The source archive and the Debian package. Both are made from the last commit.

DIST = pg_fanout-$(EXTVERSION)
DISTDIR = build

.PHONY: dist deb check-version

# PGXN wants three numbers where the control file has two.
check-version:
	@$(call states,META.json,^  "version": "$(EXTVERSION).0")
	@$(call states,debian/changelog,^pg-fanout .$(EXTVERSION). )
	@$(call states,oracle/pg_fanout_oracle.control,^default_version = .$(EXTVERSION).$$)

states = grep -q '$(2)' $(1) || \
	{ echo "$(1) does not have pg_fanout.control's version, $(EXTVERSION)" >&2; exit 1; }

dist: check-version
	@mkdir -p '$(DISTDIR)'
	git archive --prefix=$(DIST)/ --output='$(DISTDIR)/$(DIST).tar.gz' HEAD

# The build does not inherit this make's variables: it chooses its own servers.
deb: dist
	@tools/packages.sh deb
	rm -rf '$(DISTDIR)/$(DIST)'
	tar -xzf '$(DISTDIR)/$(DIST).tar.gz' -C '$(DISTDIR)'
	cd '$(DISTDIR)/$(DIST)' && unset MAKEFLAGS PG PG_CONFIG && \
		pg_buildext updatecontrol && dpkg-buildpackage --build=binary --no-sign
	rm -r '$(DISTDIR)/$(DIST)'
