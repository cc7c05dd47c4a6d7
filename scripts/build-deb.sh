#!/usr/bin/env bash
# Builds a Debian package for this machine's architecture, and prints its path. Needs dpkg-dev, and no root.
#
#   scripts/build-deb.sh [--binary FILE] [--output DIR]
#
# Without --binary it makes a release build. The maintainer is DEBFULLNAME and DEBEMAIL, or else the last commit's author.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$checkout/target}
binary='' output=$target/debian

fail() { echo "error: $*" >&2; exit 2; }
while (($#)); do
    case $1 in
        --binary) binary=${2:?--binary needs a file} ;;
        --output) output=${2:?--output needs a folder} ;;
        *) fail "usage: $0 [--binary FILE] [--output DIR]" ;;
    esac
    shift 2
done
command -v dpkg-shlibdeps > /dev/null || fail "dpkg-shlibdeps is missing; install dpkg-dev"

last_commit() { git -C "$checkout" log -1 "--format=$1" 2> /dev/null; }
name=${DEBFULLNAME:-$(last_commit %an || true)} email=${DEBEMAIL:-$(last_commit %ae || true)}
[[ -n $name && -n $email ]] || fail "name the package's maintainer in DEBFULLNAME and DEBEMAIL"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(last_commit %ct || date +%s)}
export SOURCE_DATE_EPOCH

if [[ -z $binary ]]; then
    cargo build --release --locked --manifest-path "$checkout/Cargo.toml" --target-dir "$target"
    binary=$target/release/outstation
fi

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/outstation
program=$root/usr/bin/outstation
doc=$root/usr/share/doc/outstation
install -D -m 755 "$binary" "$program"
version=$("$program" --version) || fail "$binary does not run on this machine"
# Debian sorts ~ before the release, as Cargo does -.
version=$(echo "${version#outstation }" | tr - '~')
architecture=$(dpkg --print-architecture)

put() { install -D -m 644 /dev/stdin "$1"; }
put "$root/lib/systemd/system/outstation.service" < "$checkout/config/outstation.service"
"$program" completions bash | put "$root/usr/share/bash-completion/completions/outstation"
"$program" completions zsh | put "$root/usr/share/zsh/vendor-completions/_outstation"
"$program" completions fish | put "$root/usr/share/fish/vendor_completions.d/outstation.fish"
put "$doc/copyright" < "$checkout/scripts/debian/copyright"
cp -R --no-preserve=ownership "$checkout"/{README.md,docs,config} "$doc"
chmod -R u=rwX,go=rX "$doc"
gzip -9n < "$checkout/CHANGELOG.md" | put "$doc/NEWS.gz"
gzip -9n << END | put "$doc/changelog.gz"
outstation ($version) unstable; urgency=medium

  * See NEWS.gz.

 -- $name <$email>  $(date -uR -d "@$SOURCE_DATE_EPOCH")
END

size=$(du -sk --apparent-size "$root" | cut -f 1)
mkdir "$root/DEBIAN"
touch "$scratch/debian/control"
libraries=$(cd "$scratch" && dpkg-shlibdeps -O "$program")
install -m 755 "$checkout"/scripts/debian/{postinst,prerm,postrm} "$root/DEBIAN"
(cd "$root" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum) > "$root/DEBIAN/md5sums"
cat > "$root/DEBIAN/control" << END
Package: outstation
Version: $version
Architecture: $architecture
Maintainer: $name <$email>
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}
Section: admin
Priority: optional
Description: workflows at edge sites, through link outages
 Outstation runs workflows at shops, ships and factories. Each site goes on
 working while its link is down, and reconciles peer to peer when it returns.
 Within a site, it fails services over and keeps scale sets at their capacity.
END

mkdir -p "$output"
package=$output/outstation_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" > /dev/null
echo "$package"
