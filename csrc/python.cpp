// The files of python/ are compiled as one too.
#include "python/direct_calls.cpp"
#include "python/module.cpp"
#include "python/test_hooks.cpp"
