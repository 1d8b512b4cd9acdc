#!/bin/sh
# For a packed job: our loop's packages join the wrapper's, in the environment that the user's Python never sees.
set -eu

python=/opt/submit-wrapper/bin/python
unset PIP_USER PIP_TARGET
PIP_CONSTRAINT=/dev/null "$python" -I -m pip install --quiet --no-cache-dir --no-deps \
  --disable-pip-version-check --requirement "$(dirname "$0")/loop.txt"
echo /opt/submit/loop >"$("$python" -I -c 'import site; print(site.getsitepackages()[0])')/submit-loop.pth"
