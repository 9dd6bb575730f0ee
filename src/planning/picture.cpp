#include "planning/picture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "util/plural.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr int kBarWidth = 21;

std::string rate_text(double rate) {
  return rate >= 100 ? fmt::format("{:.0f}", rate) : fmt::format("{:.3g}", rate);
}

std::string bar(int first, int units, int all) {
  const int width = all <= kBarWidth ? kBarWidth / all * all : 20;
  const int begin = std::min(width - 1, first * width / all);
  const int end = std::max(begin + 1, (first + units) * width / all);
  return fmt::format("[{}{}{}]", std::string(begin, '.'), std::string(end - begin, '#'),
                     std::string(width - end, '.'));
}

std::string label(const DeviceSpec& spec) {
  return printable(spec.name.empty() ? device_kind_names()[static_cast<int>(spec.kind)]
                                     : spec.name);
}

}  // namespace

std::string draw_plan(const std::vector<DeviceSpec>& devices, const Plan& plan) {
  std::string text;
  for (const DevicePlan& device : plan.devices) {
    const DeviceSpec& spec = spec_of(devices, device.device);
    std::string lines;
    int used = 0;
    for (const Slice& slice : device.slices) {
      std::string left = fmt::format(
          "  {}  {:<21}", bar(used, slice.size.units, spec.units),
          counted(slice.size.units, "unit") + ", " + counted(slice.size.streams, "stream"));
      for (const Placement& placement : slice.models) {
        lines += fmt::format("{} {}: batch {}, {} req/s\n", left, printable(placement.model),
                             placement.batch, rate_text(placement.rate));
        left.assign(left.size(), ' ');
      }
      used += slice.size.units;
    }
    text += fmt::format("device {} ({}), {} of {}\n{}", device.device, label(spec), used,
                        counted(spec.units, "unit"), lines);
  }
  return text;
}

std::string forecast_table(const std::vector<ModelForecast>& models) {
  std::vector<std::vector<std::string>> rows = {
      {"model", "req/s", "slices", "SLO ms", "percentile", "tail ms", "on time %", "headroom %"}};
  for (const ModelForecast& model : models) {
    const bool slo = model.slo_ms.has_value();
    rows.push_back(
        {printable(model.name), rate_text(model.rate), fmt::to_string(model.slices),
         slo ? fmt::format("{:g}", *model.slo_ms) : "-", fmt::format("{:.4g}", model.percentile),
         fmt::format("{:.1f}", model.tail_ms),
         slo ? fmt::format("{:.2f}", std::floor(1e4 * model.attainment + 1e-6) / 100) : "-",
         model.rate > 0 ? fmt::format("{}", std::lround(100 * (model.headroom - 1))) : "-"});
  }
  return format_table(rows);
}

}  // namespace cotenant
