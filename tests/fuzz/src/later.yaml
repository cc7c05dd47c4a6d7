{kind: target, name: till-5, type: till, parent: shop, properties: {lane: "5"}}
---
{kind: group, name: tills, members: [till-1, till-5]}
---
kind: workflow
name: nightly
window: {cron: "0 1 * * *", for: 23h}
steps: [{name: one, command: [a, b], lease: l}, {name: two, run: c, needs: [one], reboots: true}]
---
{kind: schedule, name: often, cron: "*/2 * * * *", workflow: hello, target: shop, missed: all}
---
{kind: service, name: share, site: shop, run: serve, check: {run: probe}, prefer: [bob]}
---
{kind: client, name: mount, service: share, attach: mount, detach: umount}
---
{kind: scaleset, name: workers, site: shop, capacity: 3, terminate_notice: 1m, upgrade: rolling, instance: {run: work}}
