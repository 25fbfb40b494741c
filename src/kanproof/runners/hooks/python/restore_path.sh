#!/bin/sh
# Stands in for the program that it is named after, where a command sets PYTHONPATH itself.
# It puts our hooks back, takes its own folder off PATH, and starts the real program.
export PYTHONPATH="$KANPROOF_PYTHON_HOOKS${PYTHONPATH:+:$PYTHONPATH}"

own=${0%/*}
rest=
set -f
IFS=:
for folder in $PATH; do
    [ "$folder" = "$own" ] || rest=$rest:$folder
done
PATH=${rest#:}
exec "${0##*/}" "$@"
