#!/usr/bin/env bash
# Breaks each promise on purpose, in a copy of the tree, and demands that the simulation catches it with that promise's
# own check. tests/sim/breaks.patch has the breaks, and OUTSTATION_BREAK chooses one, so one build serves for all.
#
#   scripts/break-promises.sh            build the copy, and print the first seed that catches each break
#   scripts/break-promises.sh --check    only see that the patch still applies
set -euo pipefail
cd "$(dirname "$0")/.."

readonly SEEDS=2000 SEEDS_AT_ONCE=20
readonly patch=$PWD/tests/sim/breaks.patch
# With a target folder of its own, so that nothing broken is ever taken for a build of the real tree.
readonly copy=$PWD/target/broken

git apply --check "$patch"
[[ ${1-} != --check ]] || exit 0

mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name target -exec rm -r {} +
git ls-files -z | xargs -0 cp --parents -t "$copy"
cd "$copy"
git init -q
git apply "$patch"
sim=$(cargo test --locked --profile campaign --test sim --no-run --target-dir target --message-format json-render-diagnostics |
  grep -o '"executable":"[^"]*/sim-[^"]*' | cut -d '"' -f 4)

# Prints the first failure that names the break's promise.
catch() {
  local first
  for ((first = 0; first < SEEDS; first += SEEDS_AT_ONCE)); do
    { OUTSTATION_BREAK=$1 OUTSTATION_SEEDS=$first..$((first + SEEDS_AT_ONCE)) "$sim" faults:: 2>&1 || true; } |
      grep -E "^seed [0-9]+: promise ${1%%-*}:" | sed -n 1p && return
  done
  return 1
}

status=0
while read -r name; do
  failure=$(catch "$name") || { failure="NOT CAUGHT in $SEEDS seeds"; status=1; }
  printf '%-28s %.130s\n' "$name" "$failure"
done < <(grep -o 'broken("[^"]*' "$patch" | cut -d '"' -f 2 | sort -u)
exit "$status"
