#!/bin/sh
# register-cuda.sh [PYTHON]
# Makes every CUDA library that pip has installed findable by name. TensorFlow 2.21 has no other way to cuSOLVER.
#
# The loader's cache is searched after LD_LIBRARY_PATH, which has the host's driver, and after the folders that a
# library names for itself, as PyTorch's do. "zz" comes after the base image's own entries too. So nothing is shadowed.
set -eu

packages=$("${1:-python}" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
[ -d "$packages/nvidia" ] || exit 0
mkdir -p /etc/ld.so.conf.d
# It runs again after the user's requirements. Their folders go last, since CUDA 13 reuses some of CUDA 12's names.
find "$packages/nvidia" -mindepth 2 -maxdepth 2 -type d \( -name lib -o -name lib64 \) |
  sort >>/etc/ld.so.conf.d/zz-pip-cuda.conf
# A base's PATH may leave the system's tools out. -X adds no links to pip's folders.
PATH=$PATH:/usr/sbin:/sbin ldconfig -X
