#!/bin/sh
# Puts the backup in place of whatever a failed install left.
set -eu
till="tills/$OUTSTATION_TARGET"
rm -rf "$till"
mkdir "$till"
tar -xzf "backups/$OUTSTATION_TARGET.tar.gz" -C "$till"
scripts/self-test.sh
