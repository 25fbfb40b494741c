#!/bin/sh
# Plays every agent in the manual's examples: it makes a change, and says that it is done.
cat >/dev/null
if [ "$KANPROOF_LANE" = planner ]; then
    exec kanproof complete --summary "Written up" --metadata '{"title": "Do it", "body": "Well."}'
fi
echo "$KANPROOF_RUN_ID" >"$KANPROOF_TASK.txt"
exec kanproof complete --summary "Done"
