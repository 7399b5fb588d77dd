#!/bin/sh
# Check that each directory uses only those below it. src/README.md has them.
set -eu
cd "$(dirname "$0")/.."

status=0

# refuse RULE PATTERN [GREP OPTION...] DIRECTORY...
refuse() {
    rule=$1
    pattern=$2
    shift 2
    if grep -rnE --include='*.[ch]' --include='*.sql' "$pattern" "$@"; then
        echo "$0: $rule" >&2
        status=1
    fi
}

ours='#include "(\.\./)*'

refuse "ranges/ is below kinds/" "${ours}kinds/" src/ranges
refuse "engine/ is below kinds/ and ranges/" "$ours(kinds|ranges)/" src/engine
refuse "remote/ uses no other directory" \
    "$ours(kinds|ranges|engine|store)/" src/remote
refuse "store/ uses no other directory" \
    "$ours(kinds|ranges|engine|remote)/" src/store

# The headers that show shared memory: shared.h, and whatever includes one.
shared=shared
while
    found=$(grep -lE "${ours}engine/($shared)\.h" src/engine/*.h |
        sed 's|.*/||; s|\.h$||' | grep -vxE "$shared" | paste -sd '|')
    [ -n "$found" ]
do
    shared="$shared|$found"
done
refuse "only engine/ knows of shared memory" \
    "${ours}engine/($shared)\.h|LWLock|SpinLock|ShmemInit|\<dsm_" \
    --exclude-dir=engine src

refuse "only remote/ talks libpq" \
    "libpq-fe\.h|${ours}remote/connection\.h" --exclude-dir=remote src
refuse "only store/ touches our tables" \
    "fanout_store|${ours}store/table\.h" --exclude-dir=store src

refuse "the command and the Oracle packages use only the public SQL" \
    "fanout_store|$ours(src|kinds|ranges|engine|remote|store)/" \
    cli oracle

refuse "only compat.h tells versions apart" \
    '^#.*PG_(MAJOR)?VERSION|(VERSION_NUM|version\(.*\)) *[<>]=? *[0-9]' \
    --exclude=compat.h src

exit $status
