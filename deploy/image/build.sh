#!/usr/bin/env bash
# The Dockerfile's build step. Fills the directory $1 with the two programs, the libraries of the
# active conda environment that they load, and the licences of both.
set -euo pipefail
out=$1

# The loader, not the shell, expands $ORIGIN.
# shellcheck disable=SC2016
cmake -B build -G Ninja --log-level=NOTICE \
  -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH='$ORIGIN/../lib' \
  -DTDREDUCE_CUDA="$CUDA" -DCMAKE_REQUIRE_FIND_PACKAGE_CUDAToolkit="$CUDA" \
  ${CUDA_ARCHITECTURES:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES"}
ninja -C build -k 0 -j "${JOBS:-$(nproc)}" tdreduce-server tdreduce

mkdir -p "$out"/{bin,lib,conda-meta,licenses/tdreduce}
install --strip --strip-program="$STRIP" build/bin/{tdreduce-server,tdreduce} "$out/bin"
cp LICENSE "$out/licenses/tdreduce"
cp -r "$CONDA_PREFIX/share/licenses/gcc-libs" "$out/licenses"

mapfile -t libraries < <(ldd build/bin/{tdreduce-server,tdreduce} |
  awk -v prefix="$CONDA_PREFIX/" 'index($3, prefix) == 1 { print "lib/" $1 }' | sort -u)
(cd "$CONDA_PREFIX" && cp --dereference "${libraries[@]}" "$out/lib")
"$STRIP" --strip-debug "$out"/lib/lib{stdc++,gcc_s}.so.*

# Vulnerability scanners read conda-meta. The last three files are compiled into the programs.
used=$(printf '"%s"\n' "${libraries[@]}" \
  lib/libcudart_static.a include/CLI/CLI.hpp include/rapidjson/writer.h)
grep -lF "$used" "$CONDA_PREFIX"/conda-meta/*.json |
  while read -r record; do
    cp "$record" "$out/conda-meta"
    package=$(basename "$record" .json)
    find "$MAMBA_ROOT_PREFIX/pkgs" -path "*/$package/info/licenses" \
      -exec cp -r {} "$out/licenses/$package" \;
  done
