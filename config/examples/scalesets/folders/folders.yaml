# A provider whose instances are folders: each is a copy of the image under `available`, and runs while it has a link under
# `enabled`. Point runsvdir, s6-svscan or a web server's `include` at that.
#
#   outstation artifact push site:1 site.tar
#   outstation apply config/examples/scalesets/folders
kind: scaleset
name: sites
capacity: 2
image: site:latest
provider:
  create: ./provider.sh create
  delete: ./provider.sh delete
  start: ./provider.sh start
  stop: ./provider.sh stop
  check: ./provider.sh check
  files: [provider.sh]
  timeout: 1m
