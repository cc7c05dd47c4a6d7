#!/usr/bin/env bash
# Measures Outstation beside make, Restate, DBOS, etcd and NATS, and prints the tables under "Beside the peers" in
# docs/performance.md. It needs root, on Debian 12 or later.
#
#   scripts/compare.sh [PART...]
#
# The parts are times, writes, slow, mirror and failover. It builds the release binary and the benchmark, unless
# OUTSTATION_BENCHMARK names a build of benches/speed. OUTSTATION_BINARY names another binary to measure.
#
# The peers are installed in target/peers. They only ever run in a network namespace that has nothing but loopback.
set -euo pipefail

restate=1.8.1
# From Debian 13, unpacked and not installed, which would start them.
debian_packages=(etcd-server=3.5.16-4 etcd-client=3.5.16-4 nats-server=2.10.27-1+b2)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
# Restate asks the first for its latest release, and that has no switch. The second is for its telemetry, which is off.
restate_hosts="api.github.com restate.gateway.scarf.sh"

fail() { echo "$0: $*" >&2; exit 2; }

[[ -z ${OUTSTATION_BINARY:-} ]] || OUTSTATION_BINARY=$(realpath -e "$OUTSTATION_BINARY")
benchmark=${OUTSTATION_BENCHMARK:+$(realpath -e "$OUTSTATION_BENCHMARK")}
cd "$(dirname "$0")/.."
peers=$PWD/target/peers
all=(times writes slow mirror failover)
parts=" ${*:-${all[*]}} "
for part in "$@"; do
  [[ " ${all[*]} " = *" $part "* ]] || fail "'$part' is not a part. The parts are: ${all[*]}"
done
is_wanted() { [[ $parts = *" $1 "* ]]; }

check_needs() {
  local need missing=()
  [[ $EUID = 0 ]] || fail "it makes namespaces and mounts images of its own, so run it as root"
  [[ -f $keyring ]] || fail "it takes etcd and NATS from Debian's archive, so run it on Debian 12 or later"
  command -v cargo >/dev/null || fail "it builds the benchmark, so put cargo on root's PATH"
  for need in ip:iproute2 jq:jq make:make mkfs.ext4:e2fsprogs nft:nftables npm:npm unshare:util-linux; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((${#missing[@]} == 0)) || fail "first run: apt-get install ${missing[*]}"
}

# Through this machine's own mirror, with lists of its own.
unpack_debian_packages() (
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || fail "apt knows no Debian mirror yet, so first run: apt-get update"
  mkdir -p apt/lists/partial
  cd apt
  echo "deb [signed-by=$keyring] $mirror trixie main" >sources.list
  options=(-qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$PWD"
    -o "Dir::State::Lists=$PWD/lists" -o APT::Sandbox::User=root)
  apt-get "${options[@]}" update
  apt-get "${options[@]}" download "${debian_packages[@]}"
  for package in ./*.deb; do dpkg-deb -x "$package" ../debian; done
  rm -r ../apt
)

install_peers() (
  requirements=$PWD/benches/peers/requirements.txt
  versions=$(printf '%s\n' "restate-server=$restate" "${debian_packages[@]}" | cat - "$requirements")
  [[ $versions != "$(cat "$peers/versions" 2>/dev/null)" ]] || return 0
  echo "Installing the peers in $peers" >&2
  rm -rf "$peers"
  mkdir -p "$peers/bin"
  cd "$peers"
  unpack_debian_packages
  python3 -m venv python
  python/bin/pip install --quiet --disable-pip-version-check --only-binary :all: -r "$requirements"
  # The platform's own package, since the one that chooses it brings an installer that reports home.
  server=@restatedev/restate-server-linux-$(node -p process.arch)
  npm install --prefix npm --ignore-scripts --no-audit --no-fund --loglevel error "$server@$restate" >&2
  ln -s "$PWD"/{debian/usr/*bin/*,"npm/node_modules/$server/bin/restate-server"} bin
  echo "$versions" >versions
)

# Starts one part in the background. Whatever it starts or mounts ends with its namespaces.
start() {
  # shellcheck disable=SC2016 # For the inner shell, which stays, as the namespace's init.
  OUTSTATION_PEERS=$peers unshare --net --mount --pid --fork --kill-child --mount-proc setsid bash -ec \
    'ip link set lo up; mount --bind "$OUTSTATION_PEERS/hosts" /etc/hosts; "$@"; exit' - "$benchmark" "$1" &
}

check_needs
install_peers
echo "127.0.0.1 localhost $HOSTNAME $restate_hosts" >"$peers/hosts"
: >"$peers/log"
[[ -n $benchmark ]] || benchmark=$(cargo bench --locked --bench speed --no-run --message-format json-render-diagnostics |
  jq -r 'select(.target.name == "speed") | .executable')
trap 'jobs -p | xargs -r kill -KILL' EXIT

echo "Peers: $(xargs <"$peers/versions")"
for part in times writes slow; do
  if is_wanted "$part"; then start "$part"; wait $!; fi
done
# These two mostly wait, so they run side by side.
if is_wanted mirror; then start mirror >"$peers/mirror.md"; mirror=$!; fi
if is_wanted failover; then
  # Until the mirror's backlogs are made.
  if is_wanted mirror; then sleep 30; fi
  start failover
  wait $!
fi
if is_wanted mirror; then wait "$mirror"; cat "$peers/mirror.md"; fi
