#!/bin/sh
# Checks that the till's software supports its model, and rings up one of each item.
set -eu
cd "tills/$OUTSTATION_TARGET"
version=$(cat VERSION)
if ! grep -qxF -e "$OUTSTATION_PROP_MODEL" models.txt; then
    echo "release $version does not support the model $OUTSTATION_PROP_MODEL" >&2
    exit 1
fi
awk -F, 'NR > 1 { total += $2 } END { printf "test receipt: %.2f\n", total; exit total <= 0 }' prices.csv
echo "version=$version" >> "$OUTSTATION_OUTPUT"
