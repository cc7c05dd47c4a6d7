{kind: target, name: shop, type: shop, node: ann, properties: {timezone: Europe/Oslo}}
---
{kind: target, name: till-1, type: till, parent: shop}
---
{kind: target, name: till-2, type: till, parent: shop, node: bob}
---
{kind: target, name: depot, type: shop, node: cal}
---
{kind: target, name: till-3, type: till, parent: depot}
---
{kind: target, name: till-4, type: till, parent: depot, node: ann}
---
{kind: group, name: shops, select: {type: shop}}
---
{kind: task, name: hello, run: cat notes.txt, files: [notes.txt], retry: {attempts: 2, backoff: 1s}, timeout: 1h}
---
kind: workflow
name: patch
params: {version: "2"}
overlap: allow
rollout: {waves: [50%, 100%], abort_at: 100%}
steps:
  - {name: backup, task: hello, select: {type: till}, parallel: 1}
  - {name: confirm, approval: {message: Go on, expires: 1h}, needs: [backup]}
  - {name: install, run: install, select: {type: till}, needs: [confirm], secrets: [password]}
  - {name: undo, run: undo, needs_all: [install], when: failed}
---
kind: workflow
name: count
start_within: 1h
steps:
  - {name: each, task: hello, select: {type: till}}
  - {name: sum, run: sum, needs: [each], on_failure: continue}
