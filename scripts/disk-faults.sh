#!/usr/bin/env bash
# Cuts a node's power again and again in mid-run, and then fills its disk. It fails if an acknowledged record is lost,
# or if a step that was seen completed runs again. It needs root, loop devices, mkfs.ext4 and jq, and touches only
# filesystems of its own.
#
#   scripts/disk-faults.sh BINARY [CUTS]
#
# A power cut is a copy of the mounted image, which has what the filesystem has written and none of its page cache.
set -euo pipefail

[[ $# -ge 1 && -x $1 ]] || { echo "usage: $0 BINARY [CUTS]" >&2; exit 2; }
[[ $EUID = 0 ]] || { echo "it mounts loop images, so run it as root" >&2; exit 2; }
binary=$(realpath "$1") cuts=${2:-100} steps=20 held=24
work=$(mktemp -d)
mount=$work/mount data=$work/mount/node agent=

node() { "$binary" --data "$data" "$@"; }
fail() { echo "FAILED: $*" >&2; tail -n 20 "$work/agent.log" >&2; exit 1; }

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 30))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "still waiting until $1"
    sleep 0.01
  done
}

# The agent, its runner and their jobs, which all inherit this script's own folder as TMPDIR.
processes() { grep -lsxzF "TMPDIR=$work" /proc/[0-9]*/environ | cut -d/ -f3 || true; }
signal() { processes | xargs -r kill "-$1" 2>/dev/null || true; }
are_gone() { signal KILL; [[ -z $(processes) ]]; }
is_frozen() { signal STOP; ! processes | sed 's|.*|/proc/&/task/*/status|' | xargs -r -I{} sh -c 'cat {}' | grep -q '^State:.[RSD]'; }

unmount() {
  await "the node's processes are gone" are_gone
  await "its disk is unmounted" umount "$mount"
}

clean_up() {
  if mountpoint -q "$mount"; then unmount; fi
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT

# The filesystem commits only when it is asked to, so it stands still while its image is copied. The loop device goes
# with the mount.
attach() { mount -o loop,commit=600 "$work/disk" "$mount"; }

boot() {
  TMPDIR=$work OUTSTATION_TEST_BOOT_ID=$boot_id "$binary" --data "$data" agent >>"$work/agent.log" 2>&1 &
  agent=$!
  disown
  await "the agent answers" node status
}

new_node() {
  rm -f "$work/disk"
  truncate -s "$1" "$work/disk"
  mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 "$work/disk"
  attach
  node init --name box >/dev/null
  echo "slots = $held" >>"$data/node.toml"
  sync "$data/node.toml"
  boot_id=$(</proc/sys/kernel/random/uuid)
  boot
  node apply "$work/manifest.yaml" >/dev/null
}

cut_power() {
  await "the node stands still" is_frozen
  cp --sparse=always "$work/disk" "$work/cut"
  unmount
  mv "$work/cut" "$work/disk"
  attach
  boot_id=$(</proc/sys/kernel/random/uuid)
}

completed() { node show "$1" --json | jq -r '.assignments[] | select(.state == "completed") | .id'; }
has_alarm() { node status --json | jq -e --arg kind "$1" 'any(.alarms[]; .kind == $kind)'; }
has_no_alarm() { node status --json | jq -e '.alarms == []' >/dev/null; }
has_started() { (($(grep -c ^start "$work/effects") >= $1)); }
has_completed() { (($(completed "$1" | wc -l) >= $2)); }

# The side effects are kept off the node's disk. A step's start shows that the one before it was recorded as completed.
judge() {
  awk '
    $1 == "seen" { seen[$2] = 1 }
    $1 == "start" && (seen[$2] || $4 < furthest[$3]) { print "ran again: " $0; wrong = 1 }
    $1 == "start" && attempts[$2, $5]++ { print "started unrecorded: " $0; wrong = 1 }
    $1 == "start" { furthest[$3] = $4 }
    END { exit wrong }' "$work/effects" || fail "the jobs' side effects show a repeat"
}

mkdir "$mount"
: >"$work/effects"
# The results of `held` are more than the journal has allocated ahead, so on a full disk they need its ballast.
jq -nrc --argjson steps "$steps" --argjson held "$held" '
  def note($n): "echo start $OUTSTATION_ASSIGNMENT $OUTSTATION_RUN \($n) $OUTSTATION_ATTEMPT >>\"$TMPDIR/effects\"";
  def hold: "until test -e \"$TMPDIR/released\"; do sleep 0.1; done";
  {kind: "workflow", name: "chain", overlap: "allow", steps: [range($steps) | {
    name: "s\(.)", run: "\(note(.)); sleep 0.0\(. % 3)", needs: [select(. > 0) | "s\(. - 1)"],
    retry: {backoff: "0s", attempts: 200}}]},
  "---",
  {kind: "workflow", name: "held", steps: [
    (range($held) | {name: "s\(.)", run: "printf \"a=%016000d\" 0 >\"$OUTSTATION_OUTPUT\"; \(note(0)); \(hold)"}),
    {name: "last", run: note(1), needs: [range($held) | "s\(.)"]}]}' >"$work/manifest.yaml"

new_node 32M
for ((cut = 1; cut <= cuts; cut++)); do
  starts=$(grep -c ^start "$work/effects" || true)
  run=$(node run chain --detach)
  echo "$run" >>"$work/runs"
  await "more steps have started" has_started $((starts + 1 + RANDOM % 12))
  completed "$run" | sort | tee "$work/acknowledged" | sed 's/^/seen /' >>"$work/effects"
  sleep "0.0$((RANDOM % 3))$((RANDOM % 10))"
  cut_power
  boot
  has_no_alarm || fail "cut $cut raised an alarm: $(node status)"
  node runs --json | jq -r '.[].id' | sort | diff - <(sort "$work/runs") || fail "cut $cut lost a run"
  [[ -z $(completed "$run" | sort | comm -13 - "$work/acknowledged") ]] || fail "cut $cut lost a result"
done
while read -r run; do node wait "$run" --timeout 60s >/dev/null || fail "run $run did not complete"; done <"$work/runs"
judge
starts=$(grep -c ^start "$work/effects")
ran=$(awk '$1 == "start" { print $2 }' "$work/effects" | sort -u | wc -l)
((ran == cuts * steps)) || fail "only $ran of $((cuts * steps)) steps ran"
echo "$cuts power cuts: all $cuts runs and $(grep -c ^seen "$work/effects") results seen before a cut were kept."
echo "All $ran steps ran. None ran again once completed; $((starts - ran)) that a cut had interrupted were tried again."
unmount

# It goes on filling, as a runaway log would, so that whatever the node frees is taken at once.
fill() { while :; do cat /dev/zero >>"$mount/filler" 2>/dev/null || sleep 0.05; done; }
start_filling() {
  TMPDIR=$work mount=$mount bash -c "$(declare -f fill); fill" &
  filler=$!
  disown
  await "the disk is reported full" has_alarm disk
}

: >"$work/effects"
new_node 16M
run=$(node run held --detach)
await "the held steps have started" has_started "$held"
start_filling
! node run chain --detach >/dev/null 2>&1 || fail "a run was taken on a full disk"
touch "$work/released"
await "the running jobs' results are recorded" has_completed "$run" "$held"
[[ -e $data/journal/00000001.log ]] || fail "the ballast was not needed"
kill -KILL "$agent"
await "the agent is gone" test ! -e "/proc/$agent/fd/1"
boot
has_alarm disk >/dev/null || fail "an agent that started on a full disk does not say so"
cut_power
boot
start_filling
has_completed "$run" "$held" || fail "a result was lost"
! has_started $((held + 1)) || fail "a step started on a full disk"
node status | grep Alarm
kill -KILL "$filler"
await "the filler has gone" sh -c "rm -f '$mount/filler'; sleep 0.1; test ! -e '$mount/filler'"
node wait "$run" --timeout 30s >/dev/null || fail "the run did not go on when space returned"
await "the alarm has ended" has_no_alarm
judge
echo "Full disk: nothing started, $held running jobs' results outlasted a kill and a power cut, and the node recovered alone."
echo "Passed in $SECONDS s."
