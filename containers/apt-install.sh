#!/bin/sh
# apt-install.sh PACKAGE...: installs those that the image lacks, and keeps no package lists.
set -eu

if ! command -v apt-get >/dev/null; then
  echo "This base image has no apt-get, so $* cannot be installed." >&2
  exit 1
fi
installed=$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
[ "$installed" != "$#" ] || exit 0
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
rm -rf /var/lib/apt/lists/*
