#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "util/time.h"

namespace cotenant {

// A request log as sorted times, counted from its first request. The file is a table with a column
// such as `timestamp`, or bare times, one a line. Throws InputError, also if it has no request.
// Of a log that `cotenant load` wrote for several models, only the rows of `model` count.
std::vector<Time> read_arrivals(const std::filesystem::path& path, const std::string& model = "");

}  // namespace cotenant
