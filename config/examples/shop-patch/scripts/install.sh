#!/bin/sh
# Copies the release over the till's software, and tests the result.
set -eu
cp -R "releases/$OUTSTATION_PARAM_VERSION/." "tills/$OUTSTATION_TARGET"
scripts/self-test.sh
