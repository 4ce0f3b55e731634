#!/bin/sh
# Installs a wheel of this checkout, then its git URL, outside the checkout, and runs each.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
cd "$temp_directory"
"python$(cat "$checkout/.python-version")" -m venv venv
pip="venv/bin/python -m pip --quiet"

check_installation() {
    export SALIENCE_STORE="$temp_directory/$1.db"
    venv/bin/salience remember "The office cat is called Mango" >/dev/null
    venv/bin/salience recall "pet" --mode vector | grep -q Mango
    venv/bin/salience context | grep -q Mango
    venv/bin/salience --help >/dev/null
    echo "The installation from a $1 works."
}

$pip wheel --no-deps --wheel-dir wheels "$checkout"
$pip install wheels/salience-*.whl
check_installation wheel
$pip uninstall --yes salience
$pip install "git+file://$checkout"
check_installation git-url
