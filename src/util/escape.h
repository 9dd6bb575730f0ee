#pragma once

#include <string>
#include <string_view>

namespace cotenant {

// JSON text with the same value, whose strings have \u escapes for all that printable() spells out.
// The text must be valid JSON.
std::string printable_json(std::string_view json);

// Whether the text has a byte below 0x20, or DEL: what a URL or a header cannot hold.
bool has_ascii_control(std::string_view text);

}  // namespace cotenant
