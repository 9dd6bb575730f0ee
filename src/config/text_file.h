#pragma once

#include <filesystem>
#include <string>

namespace cotenant {

// A user's text file as UTF-8 with "\n" line ends, however it was saved: with a BOM, as UTF-16 or
// Windows-1252, with any line ends, or gzipped. Lines keep their numbers. Throws InputError.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace cotenant
