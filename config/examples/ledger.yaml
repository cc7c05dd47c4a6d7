# A git server that fails over, and a stable address for it on every node. It needs git, and a folder that all
# servers share: here $TMPDIR/ledger, which does for several nodes on one machine.
#
#   outstation apply config/examples/ledger.yaml     at a node of the site
#   outstation run book-sales                        pushes 100 commits; kill the holder meanwhile
kind: service
name: ledger
start: git init --quiet --bare "${TMPDIR:-/tmp}/ledger/sales.git"
# No other server runs now, so any lock is a dead one's.
run: |
  find "${TMPDIR:-/tmp}/ledger" -name '*.lock' -delete
  exec git daemon --listen="$OUTSTATION_HOLDER_ADDRESS" --port=9419 --reuseaddr \
    --base-path="${TMPDIR:-/tmp}/ledger" --export-all --enable=receive-pack
check: {run: 'git ls-remote "git://$OUTSTATION_HOLDER_ADDRESS:9419/sales.git"', every: 5s}
---
kind: client
name: ledger-address
service: ledger
# On one machine only one node can have the port, and the others wait for it.
forward: {listen: "127.0.0.1:19418", port: 9419}
---
kind: task
name: book-sales
timeout: 5m
run: |
  set -e
  git init --quiet books && cd books
  for sale in $(seq 100); do
    echo "sale $sale" >> sales.txt
    git add sales.txt
    git -c user.name=till -c user.email=till@example.com commit --quiet -m "Book sale $sale"
    # A push that a failover cuts off is simply made again.
    until git push --quiet git://127.0.0.1:19418/sales.git "HEAD:refs/heads/$OUTSTATION_RUN"; do sleep 0.1; done
    echo "booked $sale"
  done
