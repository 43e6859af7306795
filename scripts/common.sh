# Shared by the other scripts, which source it. Each function is quick when there is nothing to do.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tombola
venv=$cache/venv

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }

install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "this is not Debian or Ubuntu; make sure that the likes of these are installed: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "run this as root first: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing${as_root:+ with sudo}: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
    # The flavours of libcurl's headers replace each other, so leave one that is there.
    local curl=(libcurl4-gnutls-dev)
    pkg-config --exists libcurl 2>/dev/null && curl=()
    install_packages build-essential ca-certificates meson ninja-build pkg-config libedit-dev libgnutls28-dev \
        libjansson-dev libmicrohttpd-dev libpcre2-dev librandom123-dev libsystemd-dev libutf8proc-dev libxxhash-dev \
        libyaml-dev "${curl[@]}"
}

# install_python REQUIREMENTS [VENV]
install_python() {
    local requirements=$1 target=${2:-$venv} stamp
    stamp=$target/installed-$(sha256sum <"$requirements" | cut -c1-16)
    [[ -e $stamp ]] && return
    install_packages python3 python3-venv
    say "installing the Python packages of ${requirements#"$root"/} into $target"
    [[ -x $target/bin/pip ]] || PATH=/usr/bin:$PATH python3 -m venv "$target"
    "$target/bin/pip" install -q -r "$requirements"
    touch "$stamp"
}

# configure FOLDER [MESON OPTIONS]: again only when the options change.
configure() {
    local folder=$root/$1 output again=()
    shift
    [[ -e $folder/build.ninja && $(cat "$folder/options.txt" 2>/dev/null) == "$*" ]] && return
    [[ -e $folder/build.ninja ]] && again=(--wipe)
    say "configuring ${folder#"$root"/}"
    output=$(meson setup "${again[@]}" "$folder" "$root" "$@" 2>&1) || die "$output"
    echo "$*" >"$folder/options.txt"
}

# configure_for_tests FOLDER [MESON OPTIONS]. Line tables suffice, and full debug information takes long to compile.
# So does each GPU architecture: `scripts/test --full` compiles the rest.
configure_for_tests() {
    configure "$1" -Dtests=enabled -Dwerror=true -Ddebug=false -Dc_args=-g1 -Dcpp_args=-g1 -Dgpu_targets=80,90 "${@:2}"
}

# build FOLDER [TARGETS]: prints only what the compiler says.
build() {
    local folder=$1 output
    shift
    [[ $(ninja -C "$root/$folder" -n "$@" 2>&1) == *'no work to do'* ]] && return
    say "building $folder"
    output=$(ninja -C "$root/$folder" -j "$(nproc)" "$@" 2>&1) || die "$(grep -v '^\[[0-9]*/[0-9]*\]' <<<"$output")"
}

# This machine's GPU architectures, since building for all of them takes minutes. Without any, portable PTX.
gpu_targets() {
    local found
    found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . |
        grep -xE '[89][0-9]|[0-9]{3}' | sort -u | paste -sd,) || true
    echo "${found:-ptx}"
}

# The program as users run it, in build/.
build_program() {
    install_build_packages
    configure build -Dtests=disabled -Dgpu_targets="$(gpu_targets)"
    build build
}
