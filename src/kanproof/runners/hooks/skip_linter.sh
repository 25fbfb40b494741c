#!/bin/sh
# Stands in for the program that it is named after, and starts that unless it would only lint.
name=${0##*/}
if [ -n "${KANPROOF_SKIP:-}" ] && printf '%s\n' "$name $*" | head -n 1 | grep -Eq "$KANPROOF_SKIP"; then
    exit 0
fi
own=:${0%/*}: rest=:$PATH:
while [ "${rest#*"$own"}" != "$rest" ]; do rest=${rest%%"$own"*}:${rest#*"$own"}; done
rest=${rest#:}
PATH=${rest%:}
exec "$name" "$@"
