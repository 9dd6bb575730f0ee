#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cotenant {

struct ConverterRun {
  std::string output;
  std::string last_progress;
  std::string ending;  // Such as "exited with status 1".
};

// Runs src/python/run_converter.py until it ends, or until `is_abandoned`, which gives nothing.
// `report` gets the lines of its standard error, of which those that redraw a bar are thinned out.
// Throws InputError if the interpreter cannot be started.
std::optional<ConverterRun> run_converter(const std::vector<std::string>& arguments,
                                          const std::function<void(std::string_view)>& report,
                                          const std::function<bool()>& is_abandoned);

}  // namespace cotenant
