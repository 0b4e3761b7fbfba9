#!/bin/sh
# Installs torch $TORCH, in the build for $KERNELS: "cpu", or a CUDA such as "cu130".
set -eu
python -m pip install --quiet "torch==$TORCH" ${TORCH_INDEX:+--index-url "$TORCH_INDEX/$KERNELS"}
