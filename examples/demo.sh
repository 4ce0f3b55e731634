#!/bin/sh
# Runs the real commands on stores in a temporary directory.
set -eu
examples_directory=$(cd "$(dirname "$0")" && pwd)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
cd "$temp_directory"
cp "$examples_directory/memories.jsonl" .
export SALIENCE_STORE="$temp_directory/notes.db"

run_salience() {
    printf '\n$ salience'
    for argument in "$@"; do
        case $argument in *' '*) printf ' "%s"' "$argument" ;; *) printf ' %s' "$argument" ;; esac
    done
    printf '\n'
    salience "$@"
}

run_salience import memories.jsonl
run_salience remember "Never push to main." --pin
run_salience recall "can the payment callback arrive twice?" -k 2 --explain
run_salience remember "Sessions live in signed cookies." --type decision --module auth --key session-store
run_salience decisions --all
run_salience context "add a billing endpoint" --budget 220

if git clone --quiet "$examples_directory/.." salience 2>/dev/null; then
    printf '\n# What Salience mines from a clone of its own repository.\n'
    cd salience
    export SALIENCE_STORE="$temp_directory/project.db"
    run_salience init
    run_salience context --budget 600
fi
