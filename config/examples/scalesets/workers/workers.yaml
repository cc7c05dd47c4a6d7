# Processes that take files from a queue folder. None is scaled in while it works, and each leaves as soon as it is told to.
#
#   outstation apply config/examples/scalesets/workers
#   echo hello > "${TMPDIR:-/tmp}/outstation-queue/new/first"
#   outstation scaleset show workers
kind: scaleset
name: workers
capacity: 2
scale_in: oldest
terminate_notice: 5m
upgrade: rolling
instance:
  run: exec ./worker.sh
  files: [worker.sh]
autoscale:
  min: 1
  max: 8
  every: 30s
  cooldown: 5m
  rules:
    # Files that wait, for each instance.
    - metric: echo $(( $(ls "${TMPDIR:-/tmp}/outstation-queue/new" | wc -l) / OUTSTATION_CAPACITY ))
      above: 10
      below: 1
