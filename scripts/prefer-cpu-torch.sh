#!/bin/sh
# With no GPU, installs a CPU build of torch if pip's sources offer one, which saves gigabytes of CUDA libraries.
# Otherwise it installs nothing, and the usual build comes with cplvid.
set -eu
python=$1

if "$python" -m pip show --quiet torch 2>/dev/null || nvidia-smi -L >/dev/null 2>&1 || [ -e /dev/kfd ]; then
  exit 0
fi
# pip lists the newest first, and no version range can ask for "+cpu".
version=$("$python" -m pip index versions torch 2>/dev/null | grep -oE '[0-9][0-9.]*\+cpu' | head -n 1)
if [ -z "$version" ] || ! "$python" -m pip install "torch==$version"; then
  echo "pip has no CPU build of torch to install, so it takes the usual one."
fi
