#!/bin/sh
# Tested only with stand-ins for virsh and virt-install, and never against libvirt itself.
set -eu
name=$OUTSTATION_INSTANCE
disk=$name.qcow2

# A hypervisor that does not answer must not be taken for one that lacks the machine.
defined=$(virsh list --all --name)
running=$(virsh list --name)
among() { echo "$1" | grep -qxF "$name"; }

case "$1" in
create)
    virsh vol-create-as "$POOL" "$disk" 1M --format qcow2
    virsh vol-upload --pool "$POOL" "$disk" "$OUTSTATION_IMAGE"
    # The guest finds its URL with `dmidecode --oem-string 1`.
    virt-install --name "$name" --memory "$OUTSTATION_PARAM_MEMORY" --import --disk "vol=$POOL/$disk" \
        --osinfo detect=on,require=off --sysinfo "oemStrings.entry0=$OUTSTATION_METADATA_URL" --autostart --noautoconsole
    ;;
delete)
    if among "$running"; then virsh destroy "$name"; fi
    if among "$defined"; then virsh undefine "$name"; fi
    volumes=$(virsh vol-list "$POOL")
    if echo "$volumes" | grep -qF " $disk "; then virsh vol-delete --pool "$POOL" "$disk"; fi
    ;;
start) among "$running" || virsh start "$name" ;;
stop) if among "$running"; then virsh destroy --graceful "$name"; fi ;;
check) among "$running" ;;
esac
