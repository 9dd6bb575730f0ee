#include "tensor/data_type.h"

#include <algorithm>
#include <array>

namespace cotenant {
namespace {

constexpr std::array<std::string_view, 14> kNames = {"BOOL", "UINT8", "UINT16", "UINT32", "UINT64",
                                                     "INT8", "INT16", "INT32",  "INT64",  "FP16",
                                                     "FP32", "FP64",  "BYTES",  "BF16"};

}  // namespace

std::string_view name_of(DataType type) { return kNames[static_cast<int>(type) - 1]; }

std::optional<DataType> parse_data_type(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DataType>(found - kNames.begin() + 1);
}

std::vector<std::string> data_type_names() { return {kNames.begin(), kNames.end()}; }

size_t element_size(DataType type) {
  if (type == DataType::kBytes) return 0;
  return with_element_type(type, [](auto element) { return sizeof element; });
}

}  // namespace cotenant
