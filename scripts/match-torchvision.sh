#!/bin/sh
# pip lets the usual torchvision join a CPU build of torch, beside which it does not import.
set -eu
python=$1

"$python" -m pip show --quiet torchvision 2>/dev/null || exit 0
"$python" -c "import torchvision" 2>/dev/null && exit 0
version=$("$python" -c "from importlib.metadata import version; print(version('torch'))")
case $version in
  *+cpu)
    echo "torchvision does not import beside torch $version, so the usual build replaces it."
    "$python" -m pip install "torch===${version%+cpu}"  # with ==, the CPU build would match
    ;;
esac
"$python" -c "import torchvision"
