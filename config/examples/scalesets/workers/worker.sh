#!/bin/sh
queue="${TMPDIR:-/tmp}/outstation-queue"
mkdir -p "$queue/new" "$queue/taken" "$queue/done"

# `ack` fails until there is a notice. `hold` fails once there is one, so no work is begun that would be cut short.
until outstation scaleset ack 2>/dev/null; do
    for file in "$queue"/new/*; do
        # shellcheck disable=SC2016 # the inner shell expands them
        test -e "$file" && outstation scaleset hold -- sh -c '
            mv "$1/new/$2" "$1/taken/$2" 2>/dev/null && tr a-z A-Z < "$1/taken/$2" > "$1/done/$2" && rm "$1/taken/$2"
        ' work "$queue" "${file##*/}"
    done
    sleep 1
done
