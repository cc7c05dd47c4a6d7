# Patches the tills of four shops: the pilot first, each shop when its staff say so, and back again where it fails.
#
# At a hub whose fleet has the edges named in shops.csv:
#
#   outstation import targets config/examples/shop-patch/shops.csv
#   outstation apply config/examples/shop-patch
#   outstation run patch --group shops
#
# At each shop, online or not: `outstation approvals`, then `outstation approve ASSIGNMENT`.
#
# A till here is a folder, tills/NAME, in the run's working folder on its shop's node. Release 2.1 does not support
# the old model in Tromso, so that till is put back to 2.0, and the run ends as failed.
kind: group
name: shops
select: {type: shop}
---
kind: group
name: pilot
select: {type: shop, pilot: yes}
---
kind: workflow
name: patch
files: [scripts/, releases/]
params: {version: "2.1"}
start_within: 7d
# A real fleet would add `soak: 12h` here, and `window: {cron: "0 1 * * *", for: 4h}` to the install step.
rollout:
  canary: pilot
  waves: [75%, 100%]
  advance_at: 50%   # of a wave, so that one silent shop holds nobody up
  abort_at: 50%     # of the shops released so far
steps:
  - {name: backup, command: [scripts/backup.sh], select: {type: till}}

  - name: confirm
    needs: [backup]
    approval: {message: Each till goes down for a moment., approve_label: Patch now, reject_label: Not today, expires: 24h}

  - name: install
    command: [scripts/install.sh]
    select: {type: till}
    needs: [confirm]
    parallel: 1
    timeout: 5m
    retry: {attempts: 1}

  - {name: undo, command: [scripts/restore.sh], select: {type: till}, needs: [install], when: failed}
