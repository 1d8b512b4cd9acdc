#!/bin/sh
# make-venv.sh FOLDER [REQUIREMENTS]: a private environment on the image's Python, with exactly these packages.
set -eu

here=$(dirname "$0")
usable() {
  for python in python3 /usr/bin/python3; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
  done
  return 1
}
if ! usable && ! { sh "$here/apt-install.sh" python3 && usable; }; then
  echo "Error: this image has no Python 3.11 or later, and apt has none for it. Use a newer base image." >&2
  exit 1
fi

# What a base sets for its own packages, as NVIDIA's do, must not bind ours.
unset PYTHONPATH PIP_USER PIP_TARGET
export PIP_CONSTRAINT=/dev/null PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
"$python" -m venv --without-pip "$1"
# Debian and Ubuntu ship ensurepip apart.
"$1/bin/python" -m ensurepip --default-pip >/dev/null 2>&1 ||
  "$python" -m pip --python "$1/bin/python" install --quiet pip 2>/dev/null ||
  { sh "$here/apt-install.sh" python3-venv ca-certificates && "$1/bin/python" -m ensurepip --default-pip >/dev/null; }
[ "$#" = 1 ] || "$1/bin/python" -m pip install --quiet --no-deps --requirement "$2"
echo /opt/submit/trainer >"$("$1/bin/python" -c 'import site; print(site.getsitepackages()[0])')/submit.pth"
