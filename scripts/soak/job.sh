#!/usr/bin/env bash
# Every step, service and instance of the soak. It appends what it does to one file, whose order is the evidence.
set -u

note() { echo "$EPOCHREALTIME $*" >>"$TMPDIR/effects"; }
pause() { read -rt "$1" <>"$TMPDIR/silent"; }

node=$OUTSTATION_NODE pace=0.05
if [[ $1 = step ]]; then
  job="$OUTSTATION_RUN $OUTSTATION_STEP $OUTSTATION_TARGET $OUTSTATION_ATTEMPT $node"
  lease=${OUTSTATION_FENCE:+$OUTSTATION_TARGET-ledger}
  note start "$job"
else
  job='' lease=${OUTSTATION_SERVICE:-$OUTSTATION_INSTANCE}
  [[ -v OUTSTATION_SERVICE ]] || pace=0.5
fi

# The kernel frees the lock only when the last holder's whole tree is dead.
if [[ $lease ]]; then
  exec 9>>"$TMPDIR/locks/$lease"
  flock -nE 9 9 || (($? != 9)) || note busy "$lease" "$node"
fi

act() {
  [[ -z $job ]] || note tick "$job"
  [[ -z $lease ]] || note hold "$lease" "${OUTSTATION_FENCE:-0}" "$node" "$$-$began"
}

# A child in a process group of its own, which never ends by itself.
began=$EPOCHSECONDS
act
set -m
while :; do
  pause "$pace"
  act
done &
set +m

[[ $job ]] || { wait; exit 1; }
pause "$((RANDOM % 20 == 0 ? 3 : 0)).$((RANDOM % 3))"
if ((RANDOM % 20 == 0)); then
  note fail "$job"
  exit 1
fi
note end "$job"
