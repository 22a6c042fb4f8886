#!/bin/sh
# usage: install-debian.sh PACKAGE...
# Installs each missing PACKAGE. Servers are never installed: see unpack-debian.sh.
set -eu
command -v apt-get >/dev/null || {
  echo "This needs Debian's apt. Elsewhere, install these yourself: $*" >&2
  exit 0
}
missing=$(for package in "$@"; do
  dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null |
    grep -qx installed || echo "$package"
done)
[ -n "$missing" ] || exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get -qq update
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing
