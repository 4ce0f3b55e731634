#!/bin/sh
# Install PostgreSQL and pgvector from conda-forge, if they are missing, and print their bin
# directory. The tests start a private cluster from it:
#
#     SALIENCE_TEST_POSTGRES_BIN=$(scripts/postgres.sh) pytest
#
# The default prefix is not under $HOME, because under root the server runs as another user.
set -eu

prefix=${1:-/var/tmp/salience-postgres-$(id -u)}

mkdir -p "$(dirname "$prefix")"
if [ -e "$prefix" ] && [ ! -O "$prefix" ]; then
    echo "$prefix belongs to another user. Pass another prefix: $0 DIRECTORY" >&2
    exit 1
fi
if [ ! -x "$prefix/bin/postgres" ] || [ ! -e "$prefix/share/extension/vector.control" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "Install micromamba, or set SALIENCE_TEST_POSTGRES_BIN to the bin directory of a" \
            "PostgreSQL that has pgvector." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        postgresql pgvector >&2
fi
echo "$prefix/bin"
