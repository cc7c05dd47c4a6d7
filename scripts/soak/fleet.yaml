# The soak's work. soak.sh adds the targets: `fleet` at the hub, a site under it, and a till on each edge under that.
kind: workflow
name: round
overlap: allow
files: [job.sh]
steps:
  - {name: "1", command: &step [./job.sh, step], retry: &retry {attempts: 100, backoff: 50ms}, select: {type: till}}
  - {name: "2", command: *step, retry: *retry, needs: ["1"]}
  - {name: "3", command: *step, retry: *retry, needs: ["2"], lease: ledger}
  - {name: "4", command: *step, retry: *retry, needs: ["3"], select: {type: till}}
---
{kind: service, name: north-share, site: north, command: [./job.sh, stand], files: [job.sh]}
---
{kind: service, name: south-share, site: south, command: [./job.sh, stand], files: [job.sh]}
---
kind: scaleset
name: workers
site: north
capacity: 3
replace_after: 10s
instance: {command: [./job.sh, stand], files: [job.sh]}
