#!/bin/sh
# usage: unpack-debian.sh ROOT PACKAGE...
# Unpacks Debian packages, and their dependencies that are not installed, into ROOT.
# Nothing is installed or started, so it needs no root and leaves any mail server alone.
set -eu
root=$1
shift
command -v apt-get >/dev/null || {
  echo "This needs Debian's apt. Elsewhere, install these yourself: $*" >&2
  exit 0
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache" "$root"
cd "$work"
run_apt() {
  apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" \
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1 "$@"
}
run_apt update
# One at a time, as two mail servers cannot be installed together.
missing=$(for package in "$@"; do
  run_apt --simulate --no-install-recommends install "$package"
done | awk '$1 == "Inst" { print $2 }')
# shellcheck disable=SC2046,SC2086
run_apt download $(printf '%s\n' "$@" $missing | sort -u)
for package in *.deb; do
  dpkg --extract "$package" "$root"
done
# Installed dependencies were not unpacked, so point dangling links at the system's files.
find "$root/usr/share" -xtype l | while read -r link; do
  target=$(realpath --canonicalize-missing "$link")
  [ ! -e "${target#"$root"}" ] || ln -sfn "${target#"$root"}" "$link"
done
