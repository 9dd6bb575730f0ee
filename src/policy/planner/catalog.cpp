#include "policy/planner/catalog.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "policy/planner/room.h"

namespace cotenant::planner {
namespace {

// The most pressure that the rest of a device can put on a slice, or nothing if no slice fits
// there.
std::optional<Pressure> worst_neighbours(const PlanInput& input, const std::vector<Demand>& demands,
                                         const DeviceSpec& device, int units) {
  Room rest(device);
  rest.take(units);
  std::map<int, Pressure> by_units;
  for (const Demand& demand : demands) {
    for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
      if (!rest.fits(size.units)) continue;
      Pressure& worst = by_units[size.units];
      for (const ProfileRow& row : curve.rows()) {
        worst.l2 = std::max(worst.l2, row.l2_util.value_or(0));
        worst.dram = std::max(worst.dram, row.dram_util.value_or(0));
        worst.known = worst.known && row.l2_util && row.dram_util;
      }
    }
  }
  if (by_units.empty()) return std::nullopt;
  LayoutValues::Worth l2;
  LayoutValues::Worth dram;
  bool known = true;
  for (const auto& [size, pressure] : by_units) {
    l2.emplace_back(size, pressure.l2);
    dram.emplace_back(size, pressure.dram);
    known = known && pressure.known;
  }
  return Pressure{LayoutValues(rest, l2).of(rest), LayoutValues(rest, dram).of(rest), known};
}

double assumed_slowdown(const Interference& model, const Curve& curve, const Pressure& others,
                        Neighbour neighbour) {
  if (neighbour == Neighbour::kTypical) {
    return model.slowdown(pressure_of(curve, curve.max_batch()),
                          {others.l2 / 2, others.dram / 2, others.known});
  }
  double worst = others.known ? 1 : model.constant;
  for (const ProfileRow& row : curve.rows()) {
    // A fitted weight may be negative, and then the worst neighbour is the one without that load.
    for (const Pressure& corner :
         {Pressure{others.l2, others.dram}, Pressure{others.l2, 0}, Pressure{0, others.dram}}) {
      worst = std::max(worst, model.slowdown(pressure_of(curve, row.batch), corner));
    }
  }
  return worst;
}

Shape make_shape(const PlanInput& input, const std::vector<Demand>& demands, int spec,
                 SliceSize size, const std::optional<Pressure>& neighbours, Neighbour neighbour) {
  const DeviceSpec& device = input.devices[spec];
  Shape shape{.spec = spec, .size = size, .memory_mib = Room(device).slice_memory_mib(size.units)};
  for (const Demand& demand : demands) {
    Service& service = shape.services.emplace_back();
    if (const Curve* curve = input.profiles.find(demand.profile, device.name, size)) {
      service = Service(
          *curve, demand,
          neighbours ? assumed_slowdown(input.interference, *curve, *neighbours, neighbour) : 1,
          shape.memory_mib);
    }
  }
  return shape;
}

}  // namespace

Service::Service(const Curve& curve, const Demand& demand, double slowdown, double memory_mib)
    : curve_(&curve) {
  const int last = std::min(
      {curve.max_batch(), demand.max_batch > 0 ? demand.max_batch : kLargestBatch, kLargestBatch});
  const bool has_memory =
      std::ranges::any_of(curve.rows(), [](const auto& row) { return row.memory_mib.has_value(); });
  double latency = 0;
  double memory = 0;
  int efficient = 1;
  for (int batch = 1; batch <= last; ++batch) {
    latency = std::max(latency, curve.latency_ms(batch) * slowdown);
    if (has_memory) memory = std::max(memory, curve.memory_mib(batch).value_or(0));
    if (memory > memory_mib || (batch > 1 && latency > demand.slo_ms)) break;
    latency_ms_.push_back(latency);
    if (has_memory) memory_mib_.push_back(memory);
    if (batch * latency_ms(efficient) > efficient * latency * (1 + 1e-9)) efficient = batch;
    efficient_.push_back(efficient);
  }
}

int Service::efficient_batch(double most_rows, double most_ms) const {
  int batch = static_cast<int>(std::clamp<double>(most_rows, 1, max_batch()));
  if (latency_ms(batch) > most_ms) {
    const auto begin = latency_ms_.begin();
    batch = std::max<int>(1, std::upper_bound(begin, begin + batch, most_ms) - begin);
  }
  return efficient_[batch - 1];
}

std::vector<Shape> shapes_of(const PlanInput& input, const std::vector<Demand>& demands,
                             Neighbour neighbour) {
  std::vector<Shape> shapes;
  for (int spec = 0; spec < std::ssize(input.devices); ++spec) {
    const DeviceSpec& device = input.devices[spec];
    std::set<SliceSize> sizes;
    std::set<int> largest;  // Of each demand.
    for (const Demand& demand : demands) {
      int most = 0;
      for (const auto& [size, curve] : input.profiles.curves(demand.profile, device.name)) {
        if (!Room(device).fits(size.units)) continue;
        sizes.insert(size);
        most = size.units;
      }
      largest.insert(most);
    }
    const bool interfere = slices_interfere(device) && !input.interference.none();
    for (const SliceSize size : sizes) {
      const auto neighbours =
          interfere ? worst_neighbours(input, demands, device, size.units) : std::nullopt;
      shapes.push_back(make_shape(input, demands, spec, size, neighbours, neighbour));
      if (neighbours && (2 * size.units > device.units || largest.contains(size.units))) {
        shapes.emplace_back(make_shape(input, demands, spec, size, std::nullopt, neighbour)).alone =
            true;
      }
    }
  }
  return shapes;
}

std::optional<double> fastest_ms(const std::vector<Shape>& shapes, int demand) {
  std::optional<double> fastest;
  for (const Shape& shape : shapes) {
    const Service& service = shape.services[demand];
    if (service && (!fastest || service.latency_ms(1) < *fastest)) fastest = service.latency_ms(1);
  }
  return fastest;
}

const Shape* whole_device(const std::vector<Shape>& shapes, int spec) {
  const auto rank = [](const Shape& shape) {
    const auto runs = std::ranges::count_if(shape.services, &Service::operator bool);
    return std::tuple(runs, shape.size.units, -shape.size.streams, shape.alone);
  };
  const Shape* best = nullptr;
  for (const Shape& shape : shapes) {
    if (shape.spec == spec && (best == nullptr || rank(shape) > rank(*best))) best = &shape;
  }
  return best;
}

}  // namespace cotenant::planner
