#!/bin/sh
# Installs what MuJoCo needs to render with no display on Debian or Ubuntu. Other systems are left alone.
set -eu
packages="libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri"

command -v apt-get >/dev/null || exit 0
for package in $packages; do
  if [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
    if [ "$(id -u)" = 0 ]; then
      apt-get update -qq
      exec apt-get install -y -qq $packages
    fi
    echo "To render the walker and Meta-World, run: sudo apt-get install $packages"
    exit 0
  fi
done
