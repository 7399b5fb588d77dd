#!/bin/sh
# Print the path of pg_config for a major version of PostgreSQL from
# conda-forge. The first call fetches it into a cache, with micromamba.
set -eu

case ${1:-} in
15 | 16 | 17 | 18) ;;
*)
    echo "usage: $0 15|16|17|18" >&2
    exit 2
    ;;
esac

# Root's servers run as nobody, who cannot enter root's home.
if [ "$(id -u)" = 0 ]; then
    cache=/var/cache/pg_fanout
else
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/pg_fanout
fi
prefix=$cache/postgresql-$1

umask 022
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

if [ ! -f "$prefix/complete" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "PostgreSQL $1 comes from conda-forge: install micromamba," \
            "or set PG_CONFIG to a build of your own." >&2
        exit 1
    fi
    echo "Fetching PostgreSQL $1 into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "postgresql=$1" >&2
    touch "$prefix/complete"
fi
echo "$prefix/bin/pg_config"
