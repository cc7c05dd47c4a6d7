kind: group
name: shops
select: {type: shop}
---
kind: group
name: pilot
members: [bergen-shop]
---
kind: workflow
name: patch-tills
params: {version: "2.1"}
rollout: {canary: pilot, waves: [100%]}
steps:
  - {name: backup, run: 'sleep 0.3; echo "saved $OUTSTATION_TARGET"', select: {type: till}}
  - {name: download, run: sleep 0.6}
  - name: confirm
    approval: {message: The tills go down for five minutes. Patch them now?, approve_label: Go ahead, reject_label: Not today}
    needs: [backup, download]
  - name: install
    run: |
      printf 'installing %s on \033[1m%s\033[0m\n' "$OUTSTATION_PARAM_VERSION" "$OUTSTATION_TARGET"
      sleep 0.2
    select: {type: till}
    needs: [confirm]
    parallel: 2
  - {name: self-test, run: "true", select: {type: till}, needs: [install]}
  - {name: undo, run: "true", select: {type: till}, needs: [install], when: failed}
---
kind: service
name: share
site: head-office
run: exec sleep 1000
---
kind: scaleset
name: workers
site: head-office
capacity: 3
instance: {run: exec sleep 1000}
