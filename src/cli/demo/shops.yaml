# What `outstation demo` applies at its hub. Jobs have the demo's folder as $HOME, and use only what the shell has built in:
# to read the FIFO `never` is to wait for ever.
{kind: target, name: oslo, type: shop, node: oslo-1}
---
{kind: target, name: bergen, type: shop, node: bergen-1}
---
{kind: target, name: tromso, type: shop, node: tromso-1}
---
{kind: group, name: shops, select: {type: shop}}
---
kind: workflow
name: patch
params: {version: "2.1"}
rollout: {canary: oslo, waves: [100%]}
steps:
  - {name: backup, select: {type: till}, run: 'echo "backed up $OUTSTATION_TARGET"'}
  - name: confirm
    needs: [backup]
    approval: {message: Each till goes down for a moment., approve_label: Patch now, reject_label: Not today}
  - name: install
    select: {type: till}
    needs: [confirm]
    parallel: 1
    run: echo "$OUTSTATION_PARAM_VERSION" > "$HOME/$OUTSTATION_TARGET.version"
---
kind: workflow
name: stocktake
steps:
  - {name: count, select: {type: shelf}, run: 'echo "counted $OUTSTATION_TARGET"'}
---
kind: service
name: ledger
site: oslo
run: echo "$OUTSTATION_NODE $OUTSTATION_FENCE" >> "$HOME/ledger" && read -r _ < "$HOME/never"
---
kind: scaleset
name: workers
site: bergen
capacity: 4
scale_in: oldest
terminate_notice: 1s
instance:
  run: |
    test "$OUTSTATION_INSTANCE_ID" = 1 && outstation scaleset hold -- /bin/sh -c 'read -r _ < "$HOME/never"'
    read -r _ < "$HOME/never"
