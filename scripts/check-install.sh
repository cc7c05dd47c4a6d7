#!/usr/bin/env bash
# Installs the last commit with cargo, from its git URL and from its `cargo package` file. Each program must then run a
# workflow and the demo, with its source gone. Options go to `cargo install`: --debug is quicker.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target/install}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" source
cargo install --locked --root from-git --git "file://$checkout" --rev "$(git -C source rev-parse HEAD)" "$@"

(cd source && cargo package --locked --no-verify --target-dir ../packed)
mkdir unpacked
tar -xzf packed/package/outstation-*.crate -C unpacked --strip-components 1
rm -rf source
# The package gives every file one old date, by which cargo would take an earlier build for this one.
find unpacked -type f -exec touch {} +
cargo install --locked --root from-package --path unpacked "$@"
mv unpacked/config/examples examples
rm -rf unpacked

for way in from-git from-package; do
    mkdir "$way/home"
    outstation=(env -i "HOME=$scratch/$way/home" PATH=/usr/bin:/bin "$way/bin/outstation")
    "${outstation[@]}" run examples/archive.yaml
    "${outstation[@]}" demo
done
echo "Both installations work."
