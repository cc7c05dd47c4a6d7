#!/bin/sh
# Tries the artifact as this node's agent, and keeps it only if it is healthy. As a job, this outlives the agent.
# `outstation` here is the runner's program, which is not replaced under it.
set -eu
data=${PWD%/work/*}

fail() { echo "$*" >&2; exit 1; }
ask() { timeout 10 outstation --data "$data" "$@" --json 2>/dev/null | tr -d ' \n'; }
agent() { ask status | sed -n 's/.*"pid":\([0-9]*\).*/\1/p'; }
# What the new agent must have if the old one did: a peer, its uplink, a leader at its site, and no alarm.
signs() { ask status | grep -Eo '"connected":true|"state":"connected"|"leader":"|"alarms":\[\]' || true; }
# Whole or not at all, also after a power cut.
replace() { sync "$1" && mv -f "$1" "$program" && sync "${program%/*}"; }

old=$(agent)
program=$(readlink "/proc/${old:-0}/exe") || fail "cannot find the agent of $data"
program=${program%" (deleted)"}
program=${program%.previous}
if cmp -s "$OUTSTATION_ARTIFACT_OUTSTATION" "/proc/$old/exe" && cmp -s "$OUTSTATION_ARTIFACT_OUTSTATION" "$program"; then
    echo "This node runs it already."
    exit
fi

mates=$(ask status | sed 's/.*"voters":\[\([^]]*\)\].*"learners":\[\([^]]*\)\].*/\1,\2/; s/,$//' | tr , '|')
if ask show "$OUTSTATION_RUN" | grep -Eq "\"node\":($mates),\"state\":\"(failed|interrupted)\""; then
    fail "not tried, since it failed on another node of this site"
fi
if ask status | grep -Eq 'Thesitesurvivesnofurtherfailure|"kind":"quorum"'; then
    echo "The site cannot spare a voter now."
    exit 75
fi

rm -f "$program.new" "$program.draft"
install -m 755 "$OUTSTATION_ARTIFACT_OUTSTATION" "$program.new"
trap 'rm -f "$program.new"' EXIT
timeout 10 "$program.new" --version || fail "the new program does not run on this machine"
install -m 755 "/proc/$old/exe" "$program.draft"
sync "$program.draft"
mv -f "$program.draft" "$program.previous"

trial="OUTSTATION_TRIAL=$OUTSTATION_ASSIGNMENT.$$."
on_trial() { grep -lsF "$trial" /proc/[0-9]*/environ | cut -d / -f 3; }
revert() {
    ln -f "$program.previous" "$program.draft"
    replace "$program.draft"
    rm -f "$program.new"
    for process in $(on_trial); do kill -KILL "$process" || true; done
    echo "The previous program is back." >&2
}
trap revert EXIT
trap 'exit 143' TERM

# During the trial the program is this switch. It leads to the new one only while this job has that open, so a power
# cut or a kill also ends in the previous one.
exec 9< "$program.new"
cat > "$program.draft" <<SWITCH
#!/bin/sh
program=\$(readlink -f "\$0")
[ /proc/$$/fd/9 -ef "\$program.new" ] && export $trial && exec "\$program.new" "\$@"
exec "\$program.previous" "\$@"
SWITCH
chmod 755 "$program.draft"
wanted=$(signs)
replace "$program.draft"
kill -TERM "$old"

# `context` is answered only by an agent that has found the runner, and knows this job.
is_healthy() {
    new=$(agent)
    [ -n "$new" ] && on_trial | grep -qx "$new" && timeout 10 outstation context > /dev/null 2>&1 || return
    [ -z "$wanted" ] || ! echo "$wanted" | grep -qvxF "$(signs; echo none)"
}
uptime() { cut -d . -f 1 /proc/uptime; }
deadline=$(($(uptime) + OUTSTATION_PARAM_PATIENCE))
until is_healthy; do
    [ "$(uptime)" -le "$deadline" ] || fail "the new agent was not healthy within $OUTSTATION_PARAM_PATIENCE s"
    sleep 0.2
done
first=$new
sleep "$OUTSTATION_PARAM_SETTLE"
if ! is_healthy || [ "$new" != "$first" ]; then
    fail "the new agent did not stay healthy for $OUTSTATION_PARAM_SETTLE s"
fi

replace "$program.new"
trap - EXIT
echo "version=$("$program" --version)" > "$OUTSTATION_OUTPUT"
