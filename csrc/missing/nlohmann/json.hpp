// ATen/functorch/Interpreter.h includes this library, which torch's wheels (2.11 to 2.14) do not
// ship. Only its serialisation uses it, and we never call that, so declarations are enough.
#pragma once

#include <string>

namespace nlohmann {

struct json {
  json();
  template <class T>
  json(const T& value);
  template <class T>
  T get() const;
  std::string dump() const;
  static json parse(const std::string& text);
};

}  // namespace nlohmann
