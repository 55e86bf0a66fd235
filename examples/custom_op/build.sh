#!/bin/sh
# Compiles zero_out.cc to ./zero_out.so on Linux, for the TensorFlow that $PYTHON has.
set -eu

tf=$("${PYTHON:-python}" -c \
    'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')

g++ -std=c++17 -shared -fPIC ${CXXFLAGS:--O2} -DNDEBUG -DEIGEN_MAX_ALIGN_BYTES=64 \
    -isystem "$tf/include" "$(dirname "$0")/zero_out.cc" \
    -L "$tf" -l:libtensorflow_framework.so.2 -o zero_out.so
