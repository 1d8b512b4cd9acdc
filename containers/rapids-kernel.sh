#!/usr/bin/env bash
# Adds a RAPIDS kernel to JupyterLab on a Workbench instance. Run it as root; a second run changes nothing.
set -euo pipefail

prefix=${RAPIDS_PREFIX:-/opt/rapids}
if [ ! -e "$prefix/installed" ]; then
  # The newest RAPIDS needs Python 3.11 or later, and the system's own may be older or lack venv.
  for python in python3 /opt/micromamba/bin/python3 /opt/conda/bin/python3; do
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv "$prefix"
  # CUDA 12 builds run on the T4, V100 and A100 alike.
  "$prefix/bin/pip" install --no-cache-dir 'cudf-cu12==26.10.*' 'cuml-cu12==26.10.*' ipykernel
  touch "$prefix/installed"
fi
"$prefix/bin/python" -m ipykernel install --prefix "${KERNEL_PREFIX:-/usr/local}" --name rapids --display-name RAPIDS
