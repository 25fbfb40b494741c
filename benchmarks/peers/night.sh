#!/bin/sh
# A night's work with no board: night.sh SCRATCH CARDS EDIT CHECK, at the top of the repository.
# Each card is edited in a clone, merged and checked in a second, and then the base moves.
set -eu
repo=$PWD scratch=$1 cards=$2 edit=$3 check=$4

git clone -q --shared "$repo" "$scratch/base"
(cd "$scratch/base" && sh -c "$check")

for card in $(seq "$cards"); do
    git clone -q --shared "$repo" "$scratch/work"
    (cd "$scratch/work" && KANPROOF_TASK=t_$card sh -c "$edit")
    git clone -q --shared "$repo" "$scratch/trial"
    (cd "$scratch/trial" && git pull -q --no-rebase --no-ff --no-edit ../work HEAD && sh -c "$check")
    git pull -q --ff-only "$scratch/trial" HEAD
    rm -rf "$scratch/work" "$scratch/trial"
done
