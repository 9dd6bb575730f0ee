#include "policy/profile.h"

#include <algorithm>
#include <cmath>

#include "util/error.h"
#include "util/text.h"

namespace cotenant {
namespace {

struct Bracket {
  const ProfileRow& below;
  const ProfileRow& above;
  double weight;  // Of `above`.
};

Bracket bracket(const std::vector<ProfileRow>& rows, double batch) {
  const auto above = std::ranges::find_if(rows, [&](const auto& r) { return r.batch >= batch; });
  check(above != rows.end(), "a batch is within its profile");
  if (above == rows.begin() || above->batch == batch) return {*above, *above, 1};
  const ProfileRow& below = *(above - 1);
  return {below, *above, (batch - below.batch) / (above->batch - below.batch)};
}

}  // namespace

void Curve::add(ProfileRow row) {
  const auto place = std::ranges::lower_bound(rows_, row.batch, {}, &ProfileRow::batch);
  if (place != rows_.end() && place->batch == row.batch) {
    *place = std::move(row);
  } else {
    rows_.insert(place, std::move(row));
  }
}

double Curve::latency_ms(double batch) const {
  const auto [below, above, weight] = bracket(rows_, batch);
  return std::lerp(below.latency_ms, above.latency_ms, weight);
}

std::optional<double> Curve::interpolate(double batch,
                                         std::optional<double> ProfileRow::* field) const {
  const auto [below, above, weight] = bracket(rows_, batch);
  if (below.*field && above.*field) return std::lerp(*(below.*field), *(above.*field), weight);
  return above.*field ? above.*field : below.*field;
}

std::optional<double> Curve::memory_mib(double batch) const {
  return interpolate(batch, &ProfileRow::memory_mib);
}

std::optional<double> Curve::l2_util(double batch) const {
  return interpolate(batch, &ProfileRow::l2_util);
}

std::optional<double> Curve::dram_util(double batch) const {
  return interpolate(batch, &ProfileRow::dram_util);
}

void Profiles::add(const ProfileRow& row) {
  Curves& curves = by_model_and_device_[row.model][row.device];
  if (!curves.empty()) {
    const double kept = shape_elements(curves.begin()->second.rows().front().shape);
    const double offered = shape_elements(row.shape);
    if (offered < kept) return;
    if (offered > kept) curves.clear();
  }
  curves[row.size].add(row);
}

const Curves& Profiles::curves(const std::string& model, const std::string& device) const {
  static const Curves kNone;
  const auto found = by_model_and_device_.find(model);
  if (found == by_model_and_device_.end()) return kNone;
  const auto& by_device = found->second;
  if (const auto named = by_device.find(device); named != by_device.end()) return named->second;
  if (const auto unnamed = by_device.find(""); unnamed != by_device.end()) return unnamed->second;
  return device.empty() && by_device.size() == 1 ? by_device.begin()->second : kNone;
}

const Curve* Profiles::find(const std::string& model, const std::string& device,
                            SliceSize size) const {
  const Curves& all = curves(model, device);
  const auto found = all.find(size);
  return found == all.end() ? nullptr : &found->second;
}

std::vector<std::string> Profiles::models() const {
  std::vector<std::string> names;
  names.reserve(by_model_and_device_.size());
  for (const auto& entry : by_model_and_device_) names.push_back(entry.first);
  return names;
}

std::vector<ProfileRow> Profiles::rows() const {
  std::vector<ProfileRow> all;
  for (const auto& [model, by_device] : by_model_and_device_) {
    for (const auto& [device, curves] : by_device) {
      for (const auto& [size, curve] : curves) {
        all.insert(all.end(), curve.rows().begin(), curve.rows().end());
      }
    }
  }
  return all;
}

double shape_elements(const std::string& shape) {
  double total = 0;
  for (const std::string_view input : split(shape, '+')) {
    double elements = 1;
    for (const std::string_view axis : split(input, 'x')) {
      const auto length = parse_integer(axis);
      if (!length || *length < 0) return 0;
      elements *= static_cast<double>(*length);
    }
    total += elements;
  }
  return total;
}

}  // namespace cotenant
