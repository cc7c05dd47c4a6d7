# Archives a shop's folders, checksums the archives in parallel, verifies each, and writes a report.
#
#   outstation run config/examples/archive.yaml
#
# It writes only in the run's own working folder, which all its steps share.
kind: target
name: shop
type: shop
---
{kind: target, name: sales, type: folder, parent: shop, properties: {path: records/sales}}
---
{kind: target, name: stock, type: folder, parent: shop, properties: {path: records/stock}}
---
{kind: target, name: prices, type: folder, parent: shop, properties: {path: records/prices}}
---
kind: workflow
name: archive
files: [records/]   # pinned now, and delivered to whichever node runs the steps
params: {label: nightly}
steps:
  # A step with `select` runs once on each matching target, and waits only for its own target's earlier steps.
  - name: pack
    select: {type: folder}
    run: tar -czf "$OUTSTATION_TARGET.tar.gz" -C "$OUTSTATION_PROP_PATH" .
    timeout: 1m

  - name: checksum
    select: {type: folder}
    needs: [pack]
    run: sha256sum "$OUTSTATION_TARGET.tar.gz" > "$OUTSTATION_TARGET.sha256"

  - name: verify
    select: {type: folder}
    needs: [checksum]
    run: |
      set -e
      sha256sum --check "$OUTSTATION_TARGET.sha256"
      mkdir -p "restored/$OUTSTATION_TARGET"
      tar -xzf "$OUTSTATION_TARGET.tar.gz" -C "restored/$OUTSTATION_TARGET"
      diff -r "$OUTSTATION_PROP_PATH" "restored/$OUTSTATION_TARGET"
    retry: {attempts: 1}

  # This one runs on the shop, so it waits for all the folders.
  - name: report
    needs: [verify]
    run: |
      set -e
      { echo "Archives of $OUTSTATION_TARGET ($OUTSTATION_PARAM_LABEL)"; cat ./*.sha256; } > report.txt
      echo "archives=$(ls ./*.tar.gz | wc -l)" >> "$OUTSTATION_OUTPUT"
      echo "bytes=$(cat ./*.tar.gz | wc -c)" >> "$OUTSTATION_OUTPUT"
      echo "report=report.txt" >> "$OUTSTATION_OUTPUT"
