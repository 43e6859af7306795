#!/bin/sh
# source_digest.sh ROOT HEADER DEPFILE: hashes the sources for the fingerprint. The version number moves less often than
# they do, and a hash of the program would differ between x86 and Arm, which give the same bits.
set -eu
export LC_ALL=C
sources=$(cd "$1" && find src kernels -name '[!.]*.[ch]' -o -name '[!.]*.cu' -o -name '[!.]*.cuh' -o -name meson.build)
sources=$(printf 'meson.build\n%s\n' "$sources" | sort)
hashes=$(cd "$1" && echo "$sources" | xargs -d '\n' sha256sum)
echo "#define SOURCE_DIGEST \"$(echo "$hashes" | sha256sum | cut -c 1-64)\"" >"$2"
{
    printf '%s:' "$2"
    echo "$sources" | while read -r source; do printf '%s\n' "$1/$source"; done | sed 's/[ #]/\\&/g; s/^/ /' | tr -d '\n'
    echo
} >"$3"
