# Tested only with stand-ins for virsh and virt-install, and never against libvirt itself.
#
# Virtual machines from a cloud image. Any node of the site may become the controller, so each needs virsh and virt-install,
# and must reach the hypervisor at LIBVIRT_DEFAULT_URI. Set `metadata` in each node.toml to an address that guests can reach.
#
#   outstation artifact push debian:13 debian-13-generic-amd64.qcow2
#   outstation apply config/examples/scalesets/libvirt
kind: scaleset
name: guests
capacity: 2
image: debian:latest
params: {memory: "1024"}
terminate_notice: 5m
repair: {grace: 10m}
provider:
  create: ./provider.sh create
  delete: ./provider.sh delete
  start: ./provider.sh start
  stop: ./provider.sh stop
  check: ./provider.sh check
  files: [provider.sh]
  env: {LIBVIRT_DEFAULT_URI: "qemu:///system", POOL: default}
  timeout: 10m
