#!/bin/sh
# install-requirements.sh PYTHON: installs whichever of the user's lists the build has put in place.
set -eu

python=$1
cd /opt/submit
export PIP_BREAK_SYSTEM_PACKAGES=1
# A lock file has decided every version. pip takes those with hashes only apart from those without.
for list in wanted/hashed.txt wanted/pinned.txt; do
  [ ! -s "$list" ] || "$python" -m pip install --no-deps --requirement "$list"
done
set --
for list in wanted/ranges.txt user-requirements.txt; do
  [ ! -s "$list" ] || set -- "$@" --requirement "$list"
done
[ "$#" = 0 ] || "$python" -m pip install "$@"
sh register-cuda.sh "$python"
cp users-packages.pth lib/python*/site-packages
