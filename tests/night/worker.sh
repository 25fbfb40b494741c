#!/bin/sh
# A stand-in for an agent: worker.sh JOURNAL KIND. backlog.py says what each kind is for.
journal=$1 kind=$2 card=$KANPROOF_TASK

note() { echo "$1 $card $KANPROOF_RUN_ID" >>"$journal/workers"; }
report() { kanproof "$1" "$2" && note "$1"; }

# The kernel keeps this lock until the last of the run's processes has gone.
exec 9>"$journal/locks/$card"
flock --nonblock 9 || note overlap
if [ "$kind" = writes ] && [ -e "$journal/outage" ]; then note outage && exit 1; fi
note start
setsid sleep 600 &
if [ "$kind" = lingers ]; then (trap '' TERM && exec setsid sleep 600) & fi
sleep 0.2

set -e
line=$card
case $kind in
asks) report block "Which way?"; exit ;;
writes) echo "$card" >result.txt; report complete --summary=Written; exit ;;
breaks) line=BROKEN ;;
fumbles) [ -e "parts/$card.txt" ] || line=BROKEN ;;
races) line="seat $(grep -r '^seat ' parts --exclude="$card.txt" | wc -l)" ;;
collides) echo "$card" >shared.txt ;;
esac
echo "$line" >"parts/$card.txt"
if [ "$kind" = commits ]; then git add --all && git commit --quiet --allow-empty -m "Add $card"; fi
report complete --summary=Added
if [ "$kind" = wavers ]; then report block "On second thoughts"; fi
