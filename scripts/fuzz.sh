#!/usr/bin/env bash
# Runs the fuzz targets in tests/fuzz, one after another, each for so many minutes of processor time. It needs
# `cargo install --locked cargo-fuzz` and a C++ compiler.
#
#   scripts/fuzz.sh [MINUTES] [TARGET...]
#
# Corpora, logs and findings stay in target/fuzz. To replay a finding, give it to that target's program there.
set -euo pipefail
cd "$(dirname "$0")/.."

minutes=${1:-10} targets=("${@:2}") kept=target/fuzz fuzzer='' failed=0
[[ $minutes =~ ^[1-9][0-9]*$ ]] || { echo "usage: $0 [MINUTES] [TARGET...]" >&2; exit 2; }
((${#targets[@]})) || targets=(frames journal bundles tokens manifests events)
programs=$kept/$(rustc --print host-tuple)/release

# The parsers are safe Rust, so a sanitizer would only slow them down. Overflows and debug assertions are checked.
cargo fuzz build --fuzz-dir tests/fuzz --target-dir "$kept" --sanitizer none --codegen-units 64

# Three targets make files for each input.
scratch=$(mktemp -d -p /dev/shm)
trap '[[ -z $fuzzer ]] || kill "$fuzzer"; rm -rf "$scratch"' EXIT

# libFuzzer counts by the wall clock, which on a busy machine would end it early.
seconds_used() { awk -v hertz="$(getconf CLK_TCK)" '{ print int(($14 + $15) / hertz) }' "/proc/$fuzzer/stat" 2>/dev/null; }

for target in "${targets[@]}"; do
  corpus=$kept/corpus/$target log=$kept/$target.log
  mkdir -p "$corpus" "$kept/findings"
  OUTSTATION_CORPUS=$corpus TMPDIR=$scratch "$programs/$target" "$corpus" -artifact_prefix="$kept/findings/$target-" \
    -max_len=16384 -rss_limit_mb=1024 -timeout=600 -report_slow_units=600 -print_final_stats=1 >"$log" 2>&1 &
  fuzzer=$!
  while used=$(seconds_used); do
    # This asks it to stop after the present input.
    ((used < minutes * 60)) || kill -USR1 "$fuzzer" || true
    sleep 1
  done
  if wait "$fuzzer"; then
    awk -v target="$target" '
      $3 == "cov:" { edges = $4 }
      /number_of_executed_units/ { print target ": " $2 " inputs, " edges " edges covered, nothing found" }' "$log"
  else
    failed=1
    echo "$target: FAILED, as $log shows"
    grep -a -A2 -E 'panicked at|ERROR: libFuzzer|Test unit written' "$log" | cut -c1-300 || true
  fi
  fuzzer=
done
exit "$failed"
