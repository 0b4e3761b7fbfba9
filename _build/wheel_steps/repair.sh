#!/bin/sh
# Tags wheel $1 for the oldest system that it runs on, and puts it in folder $2. Nothing is bundled:
# the libraries that it needs are torch's, which are loaded first.
set -eu
if [ "$(uname)" = Darwin ]; then
    mkdir -p "$2" && cp "$1" "$2"
else
    auditwheel repair --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libcudart*' -w "$2" "$1"
fi
