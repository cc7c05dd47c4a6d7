#!/bin/sh
set -eu
root="${TMPDIR:-/tmp}/outstation-sites"
folder="$root/available/$OUTSTATION_INSTANCE"
link="$root/enabled/$OUTSTATION_INSTANCE"

case "$1" in
create)
    mkdir -p "$folder" "$root/enabled"
    tar -xf "$OUTSTATION_IMAGE" -C "$folder"
    echo "$OUTSTATION_METADATA_URL" > "$folder/metadata-url"
    # Last, so that `check` passes only for an instance that is whole.
    ln -s "$folder" "$link"
    ;;
# Each of these may be repeated, and `delete` may meet half an instance, or none.
delete) rm -rf "$link" "$folder" ;;
start) ln -sfn "$folder" "$link" ;;
stop) rm -f "$link" ;;
check) test -d "$link" ;;
esac
