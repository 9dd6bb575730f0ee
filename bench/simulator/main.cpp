// ./dev bench simulator [SECTION...]
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "sections.h"
#include "util/text.h"

namespace cotenant::bench {

void print_heading(const std::string& text) { fmt::print("\n== {}\n\n", text); }

void print_target(const std::string& target, const std::string& found, bool met) {
  fmt::print("{}: {} (target: {})\n", met ? "met" : "MISSED", found, target);
  std::fflush(stdout);
}

Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t count = values.size();
  return {values.front(), (values[(count - 1) / 2] + values[count / 2]) / 2, values.back()};
}

void Node::add_model(const std::string& name, double rate, double first_ms, int cap,
                     double further_ms) {
  Slice& slice = plan.devices[0].slices[0];
  for (const int rows : {1, cap}) {
    input.profiles.add({.model = name,
                        .size = slice.size,
                        .batch = rows,
                        .latency_ms = first_ms + (rows - 1) * further_ms});
  }
  input.models.push_back({.name = name, .profile = name, .rate = rate});
  slice.models.push_back({name, cap, rate});
}

}  // namespace cotenant::bench

int main(int argc, char** argv) {
  using namespace cotenant::bench;
  const std::vector<std::string> names = {"theory", "speed", "testbed", "bursts", "guarantee"};
  const std::vector<void (*)()> sections = {queueing_theory, speed, testbed, bursts, guarantee};
  for (const std::string& name :
       argc > 1 ? std::vector<std::string>(argv + 1, argv + argc) : names) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      fmt::print(stderr, "there is no section '{}'{}\n", name, cotenant::suggestion(name, names));
      return 2;
    }
    sections[found - names.begin()]();
  }
}
