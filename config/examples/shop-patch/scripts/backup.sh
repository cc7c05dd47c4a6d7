#!/bin/sh
# Archives the till's software. A till that is not there yet starts out with release 2.0.
set -eu
till="tills/$OUTSTATION_TARGET"
mkdir -p tills backups
[ -d "$till" ] || cp -R releases/2.0 "$till"
tar -czf "backups/$OUTSTATION_TARGET.tar.gz" -C "$till" .
echo "version=$(cat "$till/VERSION")" >> "$OUTSTATION_OUTPUT"
