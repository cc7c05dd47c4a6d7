#!/usr/bin/env bash
# Shows that the judge can fail: it doctors a record that has passed, in one way for each check.
#
#   scripts/soak/doctor.sh EFFECTS
# shellcheck disable=SC2016 # the programs are awk's
set -euo pipefail

effects=$1 judge=$(dirname "$0")/judge.sh caught=0

# expect VERDICT PROGRAM
expect() {
  local verdict
  if verdict=$(awk "$2" "$effects" | "$judge") || [[ $verdict != *"FAILED: $1"* ]]; then
    echo "FAILED: the judge did not notice that $1" >&2
    exit 1
  fi
  caught=$((caught + 1))
}

expect "acknowledged work was lost" '$2 == "ack" && !run { run = $3 } !($2 == "end" && $3 == run && $4 == 4)'
expect "an attempt started twice" '1; $2 == "start" && !done++'
expect "a job ran again" '1; $2 == "end" && !done++ { $2 = "start"; $6++; print }'
expect "two jobs of an assignment overlap" '1; $2 == "tick" && !done++ { $6--; print }'
expect "a step acts after the next" '1; $2 == "tick" && $4 == 1 { old = $0 } END { print old }'
expect "two holders of a lease overlap" '1; $2 == "hold" && $3 ~ /ledger/ && !old { old = $0 } END { print old }'
expect "a fence did not rise" '1; $2 == "hold" && $3 ~ /share/ { old = $0 } END { $0 = old; $5 = "other"; print }'
expect "a holder started before" '1; END { print 0, "busy", "north-share", "north-1" }'
expect "a stray process" '1; END { print 0, "stray", "zombie" }'
expect "memory grows" '1; END { for (i = 0; i < 180; i++) print 0, "memory", "hub", "agent", 0, 9000 + 40 * i }'
echo "The judge caught all $caught doctored records."
