#!/bin/sh
# Install the Debian packages that a group of make targets needs and that are
# missing. PostgreSQL itself is left out if $PG_CONFIG names a complete one.
# So are GCC and Node.js, of which Debian 12 has only older versions.
set -eu

pg_config=${PG_CONFIG:-pg_config}

# Debian has PGXS in the client's package, and the headers in another.
has_server() {
    [ -x "$("$pg_config" --bindir 2>/dev/null)/postgres" ] &&
        [ -f "$("$pg_config" --pgxs)" ] &&
        [ -f "$("$pg_config" --includedir-server)/postgres.h" ]
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# Debian's packages create a cluster and start their services unless told
# otherwise. Tell them so for as long as this script runs. A policy for services
# that the system already has is left to decide.
suppress_services() {
    directory=/etc/postgresql-common/createcluster.d
    policy=/usr/sbin/policy-rc.d
    if [ -e $policy ] || [ -L $policy ]; then
        policy=
    fi
    trap 'rm -f $directory/pg_fanout.conf $policy
          rmdir -p --ignore-fail-on-non-empty $directory' EXIT
    trap 'exit 1' HUP INT TERM
    umask 022
    mkdir -p $directory
    echo 'create_main_cluster = false' >$directory/pg_fanout.conf
    if [ -n "$policy" ]; then
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod +x $policy
    fi
}

case ${1:-} in
build) wanted= ;;
deb) wanted="build-essential debhelper libkrb5-dev postgresql-server-dev-all" ;;
test)
    wanted="python3-psycopg python3-pytest python3-pytest-xdist pgbouncer"
    if [ "$pg_config" = pg_config ]; then
        wanted="$wanted postgresql-15-cron postgresql-15-mysql-fdw"
        # MariaDB's programs without its system service.
        wanted="$wanted mariadb-server-core mariadb-client-core"
    fi
    ;;
lint) wanted="python3-psycopg clang-format-22 clang-tidy-22 flake8 mypy shellcheck" ;;
bench) wanted="python3-psycopg pgcopydb" ;;
*)
    echo "usage: $0 build|deb|test|lint|bench" >&2
    exit 2
    ;;
esac
wanted="binutils libc6-dev make python3 $wanted"

if ! has_server; then
    if [ "$pg_config" != pg_config ]; then
        echo "PG_CONFIG=$pg_config is not a server with PGXS and headers." >&2
        exit 1
    fi
    wanted="$wanted postgresql-15 postgresql-server-dev-15 libkrb5-dev"
fi

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian. Assuming the equivalents of: $wanted" >&2
    exit
fi

missing=
for package in $wanted; do
    is_installed "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Missing packages, which need root:$missing"
    exec sudo env PG_CONFIG="$pg_config" "$0" "$1"
fi

echo "Installing:$missing"
suppress_services
apt-get -qq update || true # an unrelated source may be down
# shellcheck disable=SC2086 # a list of words
DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends $missing >/dev/null

# The tests start their own PgBouncer. Keep this one from starting at boot.
case "$missing " in
*" pgbouncer "*) update-rc.d pgbouncer disable ;;
esac
