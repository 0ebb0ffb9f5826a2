#!/bin/sh
# Install composer and NVIDIA's compiler wheels into .venv, and compile and run a program with them.
set -eu
cd "$(dirname "$0")/../.."

python3 -m venv .venv
# shellcheck source=/dev/null
. .venv/bin/activate
pip install --quiet '.[nvcc]'

hello=$(mktemp)
trap 'rm -f "$hello"' EXIT
composer run -- nvcc docs/examples/hello.cu -o "$hello"
composer run -- "$hello"
