#!/usr/bin/env bash
# Runs the kernels' reference checks on emulated ARM processors, with and without the dot-product instruction.
# Needs Debian 12 with qemu-user, and pip. It installs nothing outside FOLDER.
set -euo pipefail
folder=$(realpath -m "${1:?usage: scripts/check_on_arm.sh FOLDER}")
cd "$(dirname "$0")/.."

if [ ! -d "$folder/site" ]; then
    mkdir -p "$folder"/{lists,cache/archives}/partial
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
        -o Dir::State::lists="$folder/lists" -o Dir::Cache="$folder/cache" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$folder"/cache/archives/*.deb; do dpkg -x "$package" "$folder/root"; done
    python -m pip install -q --target "$folder/site" --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba numpy xxhash
fi

for target in "neoverse-n1 +neon,+dotprod" "cortex-a72 +neon"; do
    read -r cpu features <<<"$target"
    PYTHONPATH="$folder/site" NUMBA_CACHE_DIR="$folder/numba" NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=$cpu \
        NUMBA_CPU_FEATURES=$features qemu-aarch64 -cpu "$cpu" -L "$folder/root" \
        "$folder/root/usr/bin/python3.11" -m tests.kernels.reference_checks
done
