#include "api/grpc/fields.h"

#include <cstdint>

namespace cotenant::rpc {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

class Reader {
 public:
  explicit Reader(const Fragments& fragments) : next_(fragments.begin()), end_(fragments.end()) {}

  bool has_more() {
    while (current_.empty() && next_ != end_) current_ = *next_++;
    return !current_.empty();
  }

  // Its bytes are added to `copy`.
  std::optional<uint64_t> varint(std::string& copy) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && has_more(); shift += 7) {
      const char byte = current_.front();
      current_.remove_prefix(1);
      copy += byte;
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if ((byte & 0x80) == 0) return value;
    }
    return std::nullopt;
  }

  std::optional<Fragments> bytes(uint64_t count) {
    Fragments taken;
    while (count > 0) {
      if (!has_more()) return std::nullopt;
      const size_t size = taken.emplace_back(current_.substr(0, count)).size();
      current_.remove_prefix(size);
      count -= size;
    }
    return taken;
  }

 private:
  std::string_view current_;
  Fragments::const_iterator next_;
  Fragments::const_iterator end_;
};

// Reads on to a field's data, and gives the size of that.
std::optional<uint64_t> size_after(uint64_t tag, Reader& reader, std::string& copy) {
  switch (tag & 7) {
    case kVarint:
      return reader.varint(copy) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kDelimited:
      return reader.varint(copy);
    case kFixed32:
      return 4;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<SplitMessage> split_off_field(const Fragments& message, int number) {
  SplitMessage split;
  for (Reader reader(message); reader.has_more();) {
    const size_t field_start = split.rest.size();
    const std::optional<uint64_t> tag = reader.varint(split.rest);
    const std::optional<uint64_t> size = tag ? size_after(*tag, reader, split.rest) : std::nullopt;
    std::optional<Fragments> data = size ? reader.bytes(*size) : std::nullopt;
    if (!data || split.values.size() > kMostValues) return std::nullopt;
    if (*tag == (static_cast<uint64_t>(number) << 3 | kDelimited)) {
      split.rest.resize(field_start);
      split.values.push_back(*std::move(data));
    } else {
      for (const std::string_view fragment : *data) split.rest += fragment;
    }
  }
  return split;
}

}  // namespace cotenant::rpc
