#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cotenant {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

// The text with control characters spelled out, so that it cannot steer a terminal or forge a line.
std::string printable(std::string_view text);

// The whole text as a finite number or an integer, in the C locale.
std::optional<double> parse_number(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);

// The number that follows `key` at the start of a line, as in /proc/meminfo.
std::optional<double> number_after(std::string_view lines, std::string_view key);

// A size such as 512M, 1.5GiB or 2 GB. K, M, G and T, alone or with i or iB, are powers of 1024;
// with B they are powers of 1000.
std::optional<uint64_t> parse_bytes(std::string_view text);
std::string format_bytes(uint64_t bytes);

// "; did you mean 'x'?" for the nearest of the known words if one is near, or else the list of
// them.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

// Rows of cells as aligned columns. Columns of numbers are set to the right.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace cotenant
