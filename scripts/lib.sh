# shellcheck shell=bash
# Shared by the scripts beside it: finds the checkout, installs what is missing, and builds.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/tdreduce

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "No apt-get here; assuming that these are installed under your system's names: $*"
    return
  fi
  # Scripts that run at once take turns, since apt-get fails if another holds its lock.
  {
    flock 9
    install_missing "$@" 9<&-
  } 9<"$ROOT/scripts/packages.txt"
}

install_missing() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs the packages of the named groups in scripts/packages.txt.
need_groups() {
  local packages
  mapfile -t packages < <(awk -v wanted=" $* " \
    'index(wanted, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' "$ROOT/scripts/packages.txt")
  need_packages "${packages[@]}"
}

# need_venv NAME: makes $CACHE/NAME a virtual environment that holds scripts/requirements/NAME.txt.
need_venv() {
  local venv=$CACHE/$1 requirements=$ROOT/scripts/requirements/$1.txt
  cmp -s "$requirements" "$venv/installed.txt" && "$venv/bin/python" -c '' && return
  need_packages python3-venv
  say "Installing scripts/requirements/$1.txt into $venv"
  [[ -x $venv/bin/python ]] || python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --no-compile -r "$requirements" >&2
  cp "$requirements" "$venv/installed.txt"
}

# configure DIRECTORY [CMAKE_OPTION...], with DIRECTORY relative to the checkout.
configure() {
  cmake -S "$ROOT" -B "$ROOT/$1" -G Ninja --log-level=NOTICE -DTDREDUCE_QUICK=OFF "${@:2}" >&2
}

# configure_with_extension [CMAKE_OPTION...]: build/ with the Python extension, which any of the
# virtual environments can load.
configure_with_extension() {
  need_groups python
  need_venv test
  configure build -DTDREDUCE_PYTHON=ON -DPython_EXECUTABLE="$CACHE/test/bin/python" "$@"
}

# configure_clang DIRECTORY [CMAKE_OPTION...]: everything but nvcc's part, for Clang.
configure_clang() {
  # A directory keeps the compiler that it was first configured with.
  grep -qs 'CMAKE_CXX_COMPILER:.*clang++-22' "$ROOT/$1/CMakeCache.txt" || rm -f "$ROOT/$1/CMakeCache.txt"
  CC=clang-22 CXX=clang++-22 configure "$1" -DTDREDUCE_TESTS=ON -DTDREDUCE_CUDA=OFF "${@:2}"
}

# build-sanitize serves both the tests under ASan and UBSan and the fuzzers.
configure_sanitized() {
  need_groups engine service test sanitize
  configure_clang build-sanitize -DTDREDUCE_SERVICE=ON -DTDREDUCE_SANITIZE=address,undefined
}

# build DIRECTORY [TARGET...]
build() {
  ninja -C "$ROOT/$1" -j "$(nproc)" "${@:2}" >&2
}

# install_client NAME: builds client/python and installs it into the environment of `need_venv NAME`,
# with the extension if build/ has one.
install_client() {
  "$CACHE/$1/bin/python" -m pip install --quiet --no-deps --no-build-isolation --force-reinstall \
    "$ROOT/client/python" >&2
  local module=$ROOT/build/python/tdreduce/_native.abi3.so
  [[ ! -f $module ]] || install "$module" "$CACHE/$1"/lib/python3*/site-packages/tdreduce/
}

# Puts grpcurl on PATH. Debian has none, so it comes from conda-forge where micromamba is at hand.
# Without it the test of its example is skipped, or fails if $CI is set.
need_grpcurl() {
  PATH=$PATH:$CACHE/grpcurl/bin
  command -v grpcurl >/dev/null && return
  if command -v micromamba >/dev/null; then
    say "Installing grpcurl from conda-forge into $CACHE/grpcurl"
    micromamba create --yes --quiet --prefix "$CACHE/grpcurl" --channel conda-forge grpcurl >&2 &&
      return
  fi
  say "grpcurl is missing, and could not be installed with micromamba"
}
