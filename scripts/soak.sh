#!/usr/bin/env bash
# Keeps a hub, a relay and two sites of three at work under random partitions, kills and freezes, and then judges by the
# jobs' own side effects. It needs root, iproute2, nftables and jq.
#
#   scripts/soak.sh BINARY [MINUTES] [SEED]
#
# It all runs in namespaces of its own for processes, mounts and the network. So it can reach and signal nothing else,
# and nothing outlives it. The seed picks the faults, but their timing is the machine's.
set -euo pipefail

[[ $# -ge 1 && -x $1 && ${2:-1} =~ ^[1-9][0-9]*$ && ${3:-0} =~ ^(0|[1-9][0-9]*)$ ]] ||
  { echo "usage: $0 BINARY [MINUTES] [SEED]" >&2; exit 2; }
[[ $EUID = 0 ]] || { echo "it makes namespaces, so run it as root" >&2; exit 2; }
for tool in ip nft jq ps unshare; do command -v "$tool" >/dev/null || { echo "install $tool first" >&2; exit 2; }; done
binary=$(realpath "$1") minutes=${2:-30} seed=${3:-$RANDOM} parts=$(realpath "$(dirname "$0")")/soak

if [[ $$ != 1 || ! -v SOAK_FOLDER ]]; then
  work=$(mktemp -d)
  echo "Soaking for $minutes min with the seed $seed, in $work."
  SOAK_FOLDER=$work setpriv --pdeathsig KILL unshare --net --pid --mount-proc --kill-child \
    "$BASH" "$0" "$binary" "$minutes" "$seed" &
  fleet=$!
  setpriv --pdeathsig KILL sleep "$((minutes + 20))m" &
  trap 'kill -KILL "$fleet"; wait "$fleet" 2>/dev/null || true; sleep 1; rm -rf "$work"; exit 130' INT TERM
  if wait -n -p ended && [[ $ended = "$fleet" ]] && "$parts/doctor.sh" "$work/effects"; then
    rm -rf "$work"
    echo "Passed in $SECONDS s."
    exit
  fi
  echo "FAILED; the effects, the logs and the nodes' folders are in $work" >&2
  exit 1
fi

work=$SOAK_FOLDER
edges=(north-{1..3} south-{1..3})
nodes=(hub relay "${edges[@]}")
# After the first fifth these are no longer killed, so that a leak has time to show.
spared=" hub north-3 south-3 "
declare -A address=()

at() { timeout 30 "$binary" --data "$work/$1" "${@:2}"; }
inside() { nsenter "--net=/run/netns/$1" "${@:2}"; }
note() { echo "$EPOCHREALTIME $*" >>"$work/effects"; }
fail() { echo "FAILED: $*" >&2; exit 1; }
pick() { local choices=("${@:2}"); printf -v "$1" %s "${choices[RANDOM % ${#choices[@]}]}"; }
is_time_left() { ((EPOCHSECONDS < end)); }

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "still waiting until $1"
    sleep 0.5
  done
}

# processes NODE [agent|runner|guard]
processes() {
  local process words
  for process in $(ip netns pids "$1"); do
    mapfile -d '' words 2>/dev/null <"/proc/$process/cmdline" || continue
    if [[ $# = 1 || " ${words[*]} " = *" $2 "* ]]; then echo "$process"; fi
  done
}

# signal SIGNAL NODE [ROLE]
signal() { processes "${@:2}" | xargs -r kill "-$1" 2>/dev/null || true; }
are_gone() { [[ -z $(processes "$@") ]]; }
is_dead() { signal KILL "$@"; are_gone "$@"; }
new_boot() { cat /proc/sys/kernel/random/uuid >"$work/$1.boot"; }

start() {
  (TMPDIR=$work OUTSTATION_TEST_BOOT_ID=$(<"$work/$1.boot") nsenter "--net=/run/netns/$1" \
    "$binary" --data "$work/$1" agent >>"$work/$1.log" 2>&1 &)
  await "$1 answers" at "$1" status
}

wire() {
  address[$1]=192.0.2.$((${#address[@]} + 1))
  ip netns add "$1"
  ip link add "$1" type veth peer name lan netns "$1"
  ip link set "$1" master switch up
  ip -n "$1" address add "${address[$1]}/24" dev lan
  ip -n "$1" link set lan up
  ip -n "$1" link set lo up
  inside "$1" nft 'add table ip soak; add chain ip soak input { type filter hook input priority 0; }'
}

# enrol NODE UPLINK [OPTION...]
enrol() {
  local listen=(--listen "${address[$1]}:7400")
  if [[ $1 = hub ]]; then
    at hub init --name hub "${listen[@]}"
  else
    inside "$1" "$binary" --data "$work/$1" join "$(at hub invite "$1" "${@:3}")" "${listen[@]}"
    sed -i "/^uplink/s/${address[hub]}:/${address[$2]}:/" "$work/$1/node.toml"
  fi
  sed -i '1i keep = "1m"' "$work/$1/node.toml"
  new_boot "$1"
  start "$1"
} >>"$work/commands.log" 2>&1

build_fleet() {
  mkdir -p /run/netns "$work/locks"
  mount -t tmpfs soak /run/netns
  mkfifo "$work/silent"
  ip link add switch up type bridge
  for node in "${nodes[@]}"; do wire "$node"; done
  enrol hub -
  enrol relay hub --role relay --site pass --site south
  for node in north-{1..3}; do enrol "$node" hub --site north; done
  for node in south-{1..3}; do enrol "$node" relay --site south; done
  {
    printf '%s\n' name,type,parent,node fleet,fleet,,hub north,site,fleet,north-1 south,site,fleet,south-2
    for node in "${edges[@]}"; do echo "till-$node,till,${node%-*},$node"; done
  } >"$work/targets.csv"
  at hub import targets "$work/targets.csv" >/dev/null
  at hub apply "$parts/fleet.yaml" >/dev/null
  await "the services run" are_acting share 2
}

# are_acting KIND COUNT: so many have acted in the last two seconds.
are_acting() {
  tail -n 5000 "$work/effects" | awk -v since=$((EPOCHSECONDS - 2)) -v kind="$1" -v wanted="$2" '
    $2 == "hold" && $1 > since && $3 ~ kind && !seen[$3]++ { count++ }
    END { exit count != wanted }'
}

submit() {
  local run
  if run=$(at "$1" run round --target "$2" --detach); then note ack "$run" "$([[ $2 = fleet ]] && echo 6 || echo 3)"; fi
}

keep_working() {
  local node target
  while is_time_left; do
    pick node hub hub hub "${edges[@]}"
    if [[ $node = hub ]]; then pick target fleet fleet north south; else target=${node%-*}; fi
    submit "$node" "$target" &
    case $((RANDOM % 20))-$target in
      0-north | 1-north | 2-north) at "$node" scaleset scale workers $((1 + RANDOM % 5)) & ;;
      3-north | 3-south) at "$target-1" service move "$target-share" & ;;
    esac
    sleep 1.5
  done
  wait
} >>"$work/commands.log" 2>&1

# deafen NODE FROM [MATCH]: it drops what these nodes send.
deafen() { for other in $2; do echo "add rule ip soak input ip saddr ${address[$other]} ${3:-} drop"; done | inside "$1" nft -f -; }
sever() { for one in $1; do deafen "$one" "$2"; done; for one in $2; do deafen "$one" "$1"; done; }

keep_partitioning() {
  local node mate kind length site
  while is_time_left; do
    pick node "${nodes[@]}"
    pick kind isolate deaf mute pair uplink loss
    pick length 0.5 1 1.3 2 5 10 20 40
    pick site north south
    pick mate "$site"-{2,3}
    note fault partition "$kind" "$node" "$mate" "$length"
    case $kind in
      isolate) sever "$node" "${nodes[*]}" ;;
      deaf) deafen "$node" "${nodes[*]}" ;;
      mute) for mate in "${nodes[@]}"; do deafen "$mate" "$node"; done ;;
      pair) sever "$site-1" "$mate" ;;
      uplink) sever "$site-1 $site-2 $site-3" "hub relay" ;;
      loss) deafen "$node" "${nodes[*]}" 'numgen random mod 100 < 30' ;;
    esac
    sleep "$length"
    for node in "${nodes[@]}"; do inside "$node" nft flush chain ip soak input; done
    sleep $((RANDOM % 8))
  done
}

# A frozen agent or runner must cost no job, and must not keep a service past its lease. A guard is never frozen: that is
# the frozen machine, against which only the fence protects.
keep_killing() {
  local node kind length
  while is_time_left; do
    pick node "${nodes[@]}" "${edges[@]}"
    pick kind agent agent term runner both guard all freeze-agent freeze-agent freeze-runner
    pick length 0 0.5 1 1.3 2 5 10 20
    if [[ $spared = *" $node "* && $kind != freeze-* ]] && ((end - EPOCHSECONDS < minutes * 48)); then kind=freeze-agent; fi
    note fault "$([[ $kind = freeze-* ]] && echo freeze || echo kill)" "$kind" "$node" "$length"
    ! are_gone "$node" agent || fail "the agent at $node has died by itself"
    case $kind in
      freeze-*) signal STOP "$node" "${kind#*-}" ;;
      agent) await "the agent is dead" is_dead "$node" agent ;;
      term) signal TERM "$node" agent; await "the agent at $node has stopped" are_gone "$node" agent ;;
      *)
        note kill "$node"
        case $kind in
          runner | guard) signal KILL "$node" "$kind" ;;
          both) await "the agent is dead" is_dead "$node" agent; signal KILL "$node" runner ;;
          all) await "$node is dead" is_dead "$node"; new_boot "$node" ;;
        esac
        note kill "$node"
        ;;
    esac
    sleep "$length"
    case $kind in
      freeze-*) signal CONT "$node" ;;
      agent | term | both | all) start "$node" ;;
    esac
    sleep $((RANDOM % 6))
  done
}

# Those whose parent is frozen cannot be reaped yet.
zombies() { ps -e -o pid=,ppid=,s= | awk '{ state[$1] = $3 } $3 == "Z" { parent[$1] = $2 } END { for (it in parent) if (state[parent[it]] != "T") print it }' | sort; }

keep_watching() {
  local node role process before='' now
  while is_time_left; do
    for node in $spared; do
      for role in agent runner; do
        for process in $(processes "$node" "$role"); do
          now=$(awk '$1 == "RssAnon:" { print $2 }' "/proc/$process/status" 2>/dev/null) || true
          [[ -z $now ]] || note memory "$node" "$role" "$process" "$now"
        done
      done
    done
    now=$(zombies)
    for process in $(comm -12 <(echo "$before") <(echo "$now")); do note stray "zombie $process"; done
    before=$now
    sleep 10
  done
}

has_finished() { at "$1" runs --json | jq -e 'all(.state == "completed")'; }
has_no_alarm() { at "$1" status --json | jq -e '.alarms == []'; }
has_only_its_own() { [[ $(processes "$1" | wc -l) = 2 && -z $(zombies) ]]; }

settle() {
  for node in "${nodes[@]}"; do await "$node has synced" at "$node" sync; done
  for node in "${nodes[@]}"; do await "the runs at $node have completed" has_finished "$node"; done
  await "the services run" are_acting share 2
  await "the scale set takes an order" at north-1 scaleset scale workers 3
  await "it has three instances" are_acting workers 3
  echo "Pruning: the hub holds $(at hub runs --json | jq length) runs, and north-3 $(at north-3 runs --json | jq length)."
  for thing in service/north-share service/south-share scaleset/workers; do at hub delete "${thing%/*}" "${thing#*/}" >/dev/null; done
  for node in "${nodes[@]}"; do await "$node has only its agent and its runner, and there is no zombie" has_only_its_own "$node"; done
  for node in "${nodes[@]}"; do await "$node has no alarm" has_no_alarm "$node"; done
  ! grep -E 'panicked|restarting, because' "$work"/*.log || fail "an agent has restarted itself"
}

: >"$work/effects"
build_fleet
end=$((EPOCHSECONDS + minutes * 60)) lanes=() outcome=0
for lane in keep_working keep_partitioning keep_killing keep_watching; do
  (RANDOM=$((seed * 4 + ${#lanes[@]})); "$lane") &
  lanes+=($!)
done
for lane in "${lanes[@]}"; do wait "$lane" || outcome=1; done
((outcome)) || (settle) || outcome=1
"$parts/judge.sh" <"$work/effects" && exit "$outcome"
