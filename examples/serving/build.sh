#!/bin/sh
# Compiles serve.cpp to ./serve, against the torch that torch_inplace was built for.
set -e
torch=$(${PYTHON:-python} -c 'import torch; print(torch.__path__[0])')
${CXX:-c++} -std=c++20 "$(dirname "$0")/serve.cpp" -o serve -I"$torch/include" -L"$torch/lib" \
    -Wl,-rpath,"$torch/lib" -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 -ldl
