# Upgrades the agents themselves: a few sites at a time, one node at a time within a site, and back again wherever the
# new agent is not healthy. Jobs go on throughout. systemd or cron must keep each agent running.
#
# At a hub, with a row in agents.csv for each site and for each of its nodes:
#
#   outstation artifact push outstation:0.2.0 target/release/outstation
#   outstation import targets config/examples/upgrade/agents.csv
#   outstation apply config/examples/upgrade
#   outstation run upgrade --group agents
kind: group
name: agents
select: {type: agents}
---
kind: workflow
name: upgrade
files: [upgrade.sh]
params:
  patience: 180   # seconds for the new agent to become healthy. Cron alone may take 60
  settle: 30      # seconds for which it must then stay so
rollout:
  waves: [1, 25%, 100%]
  advance_at: 90%   # and the first failure aborts it
steps:
  - name: swap
    command: [./upgrade.sh]
    artifacts: ["outstation:latest"]
    select: {type: agent}
    # Not a lease: only a running agent renews one, so the job would be killed just when it has to revert.
    parallel: 1
    retry: {attempts: 1}
