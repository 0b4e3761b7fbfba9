#!/bin/sh
# Installs what a wheel is built with, for torch $TORCH. For CUDA that includes nvcc, unless the machine has it.
set -eu
python -m pip install --quiet "pip>=25.1"
python -m pip install --quiet "torch==$TORCH" --group build --group wheel
toolkit=$(cd _build && python -c 'import nvcc; print(*nvcc.requirements())')
[ -z "$toolkit" ] || python -m pip install --quiet "$toolkit"
