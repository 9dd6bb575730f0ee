#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/error.h"

namespace cotenant {

// The protocol's types. The numbers are those of Triton's model configuration, and of plug-ins.
enum class DataType : int32_t {
  kBool = 1,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFp16,
  kFp32,
  kFp64,
  kBytes,
  kBf16,
};

std::string_view name_of(DataType type);
std::optional<DataType> parse_data_type(std::string_view name);
std::vector<std::string> data_type_names();

// Zero for BYTES, whose elements vary.
size_t element_size(DataType type);

// The upper half of a float.
class Bfloat16 {
 public:
  Bfloat16() = default;
  explicit Bfloat16(double value) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits_ = static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);  // To nearest even.
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_ = 0;
};

// Calls `visit` with a value of the C++ type that holds one element. Not for BYTES.
template <typename Visitor>
decltype(auto) with_element_type(DataType type, Visitor&& visit) {
  switch (type) {
    case DataType::kBool:
      return visit(bool{});
    case DataType::kUint8:
      return visit(uint8_t{});
    case DataType::kUint16:
      return visit(uint16_t{});
    case DataType::kUint32:
      return visit(uint32_t{});
    case DataType::kUint64:
      return visit(uint64_t{});
    case DataType::kInt8:
      return visit(int8_t{});
    case DataType::kInt16:
      return visit(int16_t{});
    case DataType::kInt32:
      return visit(int32_t{});
    case DataType::kInt64:
      return visit(int64_t{});
    case DataType::kFp16:
      return visit(_Float16{});
    case DataType::kFp32:
      return visit(float{});
    case DataType::kFp64:
      return visit(double{});
    case DataType::kBf16:
      return visit(Bfloat16{});
    case DataType::kBytes:
      break;
  }
  check_failed("a type has elements of one size", std::source_location::current());
}

}  // namespace cotenant
