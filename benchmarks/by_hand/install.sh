#!/bin/sh
# Usage: install.sh FOLDER. Installs the files in FOLDER into /out, as uv, apt and conda would.
# Debian's packages are only unpacked, and nothing is compiled to bytecode, which both favour the script.
set -e
python3 -m zipfile -e "$1"/uv-*.whl /tmp/uv
install /tmp/uv/uv-*.data/scripts/uv /tmp/installer
/tmp/installer pip install --quiet --python /usr/bin/python3 --target /out/site --offline --no-index --no-deps --no-cache \
  $(ls "$1"/*.whl | grep -v '/uv-')
mkdir /out/root /out/conda
for package in "$1"/*.deb; do dpkg-deb -x "$package" /out/root; done
for package in "$1"/*.conda; do python3 -m zipfile -e "$package" /tmp/conda; done
for archive in /tmp/conda/pkg-*.tar.zst; do
  /out/root/usr/bin/zstd -dc "$archive" | tar -x --no-same-owner -C /out/conda
done
