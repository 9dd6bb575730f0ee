#include "report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "report/markup.h"

namespace cotenant::report {
namespace {

constexpr double kLeft = 68;
constexpr double kRight = kDrawingWidth - 20;
constexpr double kTop = 10;
constexpr double kBottomMargin = 40;

// Values beyond these would overflow the arithmetic of an axis.
constexpr double kTiniest = 1e-9;
constexpr double kHugest = 1e18;

struct Range {
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void include(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
};

// Maps values to positions in the drawing.
struct Axis {
  Range range;
  double from = 0;
  double to = 0;
  bool logarithmic = false;
  std::vector<double> ticks;

  double position(double value) const {
    value = std::clamp(value, range.least, range.most);
    const double fraction = logarithmic
                                ? std::log(value / range.least) / std::log(range.most / range.least)
                                : (value - range.least) / (range.most - range.least);
    return from + fraction * (to - from);
  }
};

// The least of 1, 2, 5, 10, 20... that is at least `value`.
double round_up(double value) {
  const double decade = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * decade >= value * (1 - 1e-9)) return factor * decade;
  }
  return 10 * decade;
}

Axis linear_axis(double most, double steps, bool end_on_tick) {
  most = most > kTiniest ? std::min(most, kHugest) : 1;
  const double step = round_up(most / steps);
  Axis axis;
  axis.range = {0, end_on_tick ? std::ceil(most / step - 1e-9) * step : most};
  for (int i = 0; i * step <= axis.range.most * (1 + 1e-9); ++i) axis.ticks.push_back(i * step);
  return axis;
}

Axis logarithmic_axis(Range values) {
  const double top = std::ceil(std::log10(std::clamp(values.most, kTiniest, kHugest)));
  const double bottom =
      std::clamp(std::floor(std::log10(std::max(values.least, kTiniest))), top - 6, top - 1);
  Axis axis;
  axis.logarithmic = true;
  axis.range = {std::pow(10, bottom), std::pow(10, top)};
  for (int i = 0; bottom + i <= top; ++i) axis.ticks.push_back(std::pow(10, bottom + i));
  return axis;
}

std::string_view colour_of(const Line& line) {
  return line.is_bound ? "#1c2430" : palette(line.colour);
}

// Keeps the lowest and the highest point in each column of the drawing, so that no spike is lost.
std::string path_of(const Line& line, const Axis& x, const Axis& y) {
  const size_t count = std::min(line.x.size(), line.y.size());
  const auto present = [&](size_t i) {
    return std::isfinite(line.x[i]) && std::isfinite(line.y[i]);
  };
  std::string path;
  bool pen_down = false;
  const auto visit = [&](size_t i) {
    // A step of no length gives a lone point a dot.
    path += fmt::format("{}{:.1f} {:.1f}{}", pen_down ? 'L' : 'M', x.position(line.x[i]),
                        y.position(line.y[i]), pen_down ? "" : "h0");
    pen_down = true;
  };
  for (size_t first = 0, next = 0; first < count; first = next) {
    next = first + 1;
    if (!present(first)) {
      pen_down = false;
      continue;
    }
    size_t lowest = first;
    size_t highest = first;
    const double column_end = std::floor(x.position(line.x[first])) + 1;
    for (; next < count && !(x.position(line.x[next]) >= column_end); ++next) {
      if (!present(next)) continue;
      if (line.y[next] < line.y[lowest]) lowest = next;
      if (line.y[next] > line.y[highest]) highest = next;
    }
    visit(std::min(lowest, highest));
    if (lowest != highest) visit(std::max(lowest, highest));
  }
  return path;
}

std::string draw_axes(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks) {
    svg += fmt::format(R"(<path d="M{0} {1:.1f}H{2}" stroke="{3}"/>)"
                       R"(<text x="{4}" y="{1:.1f}" dy="4" text-anchor="end">{5:.7g}</text>)",
                       kLeft, y.position(tick), kRight,
                       tick == y.ticks.front() ? "#aab2bf" : "#e8ebf0", kLeft - 8, tick);
  }
  for (const double tick : x.ticks) {
    svg += fmt::format(R"(<path d="M{0:.1f} {1}v4" stroke="#aab2bf"/>)"
                       R"(<text x="{0:.1f}" y="{2}" text-anchor="middle">{3:.7g}</text>)",
                       x.position(tick), y.from, y.from + 18, tick);
  }
  return svg +
         fmt::format(R"svg(<text x="{}" y="{}" text-anchor="middle">{}</text>)svg"
                     R"svg(<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">)svg"
                     "{}</text>\n",
                     (kLeft + kRight) / 2, y.from + 35, escape(chart.x_label), (y.from + y.to) / 2,
                     escape(chart.y_label));
}

}  // namespace

std::vector<LegendEntry> legend_of(const Chart& chart) {
  std::vector<LegendEntry> legend;
  for (const Line& line : chart.lines) {
    if (!line.name.empty()) legend.push_back({line.name, colour_of(line), line.is_bound});
  }
  return legend;
}

std::string draw(const Chart& chart) {
  Range xs;
  Range ys;
  for (const Line& line : chart.lines) {
    for (const double value : line.x) {
      if (std::isfinite(value)) xs.include(value);
    }
    for (const double value : line.y) {
      if (std::isfinite(value) && value > 0) ys.include(value);
    }
  }
  Axis x = linear_axis(chart.x_max.value_or(xs.most), 12, false);
  Axis y = chart.logarithmic && ys.most > 0
               ? logarithmic_axis(ys)
               : linear_axis(chart.y_max.value_or(ys.most * 1.03), chart.height / 32, true);
  x.from = kLeft;
  x.to = kRight;
  y.from = chart.height - kBottomMargin;
  y.to = kTop;

  std::string svg = open_svg(chart.height, chart.title) + draw_axes(chart, x, y);
  svg += R"(<g fill="none" stroke-width="1.7" stroke-linejoin="round" stroke-linecap="round">)";
  for (const Line& line : chart.lines) {
    svg += fmt::format("<path d=\"{}\" stroke=\"{}\"{}><title>{}</title></path>\n",
                       path_of(line, x, y), colour_of(line),
                       line.is_bound ? R"( stroke-width="1.2" stroke-dasharray="3 4")" : "",
                       escape(line.name));
  }
  return svg + "</g></svg>";
}

}  // namespace cotenant::report
