#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cotenant::report {

struct Line {
  std::string name;
  std::vector<double> x;  // Rising.
  std::vector<double> y;  // A value that is not finite leaves a gap.
  size_t colour = 0;      // An index into the palette.
  bool is_bound = false;  // A limit to compare with, such as an SLO. It is dashed and dark.
};

// Lines over time.
struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Line> lines;
  double height = 260;
  bool logarithmic = false;     // Otherwise the y axis starts at zero.
  std::optional<double> x_max;  // These are by default the largest values.
  std::optional<double> y_max;
};

struct LegendEntry {
  std::string name;
  std::string_view colour;
  bool dashed = false;
};

std::vector<LegendEntry> legend_of(const Chart& chart);

// The chart as an SVG element, of a bounded size however many points there are.
std::string draw(const Chart& chart);

}  // namespace cotenant::report
