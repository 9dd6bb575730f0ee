#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "util/text.h"

// What the C++ benchmarks print with.
namespace cotenant::bench {

using Rows = std::vector<std::vector<std::string>>;

inline void print_heading(const std::string& text) { fmt::print("\n== {}\n\n", text); }

inline void print_target(const std::string& target, const std::string& found, bool met) {
  fmt::print("{}: {} (target: {})\n", met ? "met" : "MISSED", found, target);
  std::fflush(stdout);
}

struct Spread {
  double least, median, most;
};

inline Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t count = values.size();
  return {values.front(), (values[(count - 1) / 2] + values[count / 2]) / 2, values.back()};
}

using Section = std::pair<std::string, void (*)()>;

// Runs the sections that the command line names, or all of them. Returns the exit status.
inline int run_sections(const std::vector<Section>& sections, int argc, char** argv) {
  std::vector<std::string> names(sections.size());
  std::ranges::transform(sections, names.begin(), &Section::first);
  for (const std::string& name :
       argc > 1 ? std::vector<std::string>(argv + 1, argv + argc) : names) {
    const auto found = std::ranges::find(sections, name, &Section::first);
    if (found == sections.end()) {
      fmt::print(stderr, "there is no section '{}'{}\n", name, suggestion(name, names));
      return 2;
    }
    found->second();
  }
  return 0;
}

}  // namespace cotenant::bench
