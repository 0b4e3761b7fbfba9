// Marks what the Python module may use of the library. C++ programs go through the dispatcher.
#pragma once

#define TI_EXPORT __attribute__((visibility("default")))
