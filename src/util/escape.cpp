#include "util/escape.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "util/text.h"

namespace cotenant {
namespace {

struct Character {
  char32_t code = 0;
  size_t bytes = 1;
};

// Nothing if the text does not start with well-formed UTF-8.
std::optional<Character> first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return Character{lead};
  const size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead >= 0xF8 || text.size() < bytes) return std::nullopt;
  char32_t code = lead & (0x7F >> bytes);
  for (const char c : text.substr(1, bytes - 1)) {
    if ((c & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (c & 0x3F);
  }
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kLeastOfLength[bytes] || code > 0x10FFFF || is_surrogate) return std::nullopt;
  return Character{code, bytes};
}

// Whether the character acts on the text around it. Joiners do not count: scripts and emoji need
// them.
bool is_control(char32_t code) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0x0000, 0x001F},  // C0.
      {0x007F, 0x009F},  // DEL and C1.
      {0x061C, 0x061C},  // The Arabic letter mark.
      {0x200E, 0x200F},  // Direction marks.
      {0x2028, 0x202E},  // Line and paragraph separators, embeddings and overrides.
      {0x2066, 0x206F},  // Isolates, and the deprecated controls of shaping.
      {0xFFF9, 0xFFFB},  // Annotations, which a display may hide.
  };
  return std::ranges::any_of(
      kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::optional<Character> next = first_character(text);
    const size_t bytes = next ? next->bytes : 1;
    if (next && !is_control(next->code)) {
      shown += text.substr(0, bytes);
    } else if (bytes == 1) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      shown += fmt::format("\\u{:04x}", static_cast<uint32_t>(next->code));
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string printable_json(std::string_view json) {
  std::string shown;
  shown.reserve(json.size());
  while (true) {
    // In valid JSON, a C0 control can only be white space between values.
    const auto plain = std::ranges::find_if(json, [](unsigned char c) { return c >= 0x7F; });
    shown.append(json.begin(), plain);
    json = {plain, json.end()};
    if (json.empty()) return shown;
    const std::optional<Character> first = first_character(json);
    const Character next = first.value_or(Character{});
    if (first && is_control(next.code)) {
      shown += fmt::format("\\u{:04x}", static_cast<uint32_t>(next.code));
    } else {
      shown += json.substr(0, next.bytes);
    }
    json.remove_prefix(next.bytes);
  }
}

bool has_ascii_control(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return c < 0x20 || c == 0x7F; });
}

}  // namespace cotenant
