#include "tensor/fit.h"

#include <cstring>

namespace cotenant {
namespace {

bool holds_strings(std::string_view data, size_t count) {
  for (; count > 0; --count) {
    uint32_t length = 0;
    if (data.size() < sizeof length) return false;
    std::memcpy(&length, data.data(), sizeof length);
    if (data.size() - sizeof length < length) return false;
    data.remove_prefix(sizeof length + length);
  }
  return data.empty();
}

}  // namespace

bool fills_shape(std::string_view data, DataType type, const Shape& shape) {
  const std::optional<size_t> count = count_elements(shape);
  if (!count) return false;
  if (type == DataType::kBytes) return holds_strings(data, *count);
  return data.size() == *count * element_size(type);
}

}  // namespace cotenant
