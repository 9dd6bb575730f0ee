#include "sim/fleet/readers/gpu_history.h"

#include <cmath>
#include <set>

#include "sim/fleet/readers/gpu_models.h"

namespace cotenant::fleet {
namespace {

// A model's nominal size and the sum of its counters differ by less than this factor.
constexpr double kSizeTolerance = 1.02;

// What the driver reserves where no counter shows it. Used memory leaves that out.
constexpr double kUsualReservedGib = 0.625;

struct Reading {
  double time_s = 0;
  double value = 0;
  const Series* series = nullptr;
};

using Readings = std::span<const Reading>;

bool is_util(Metric metric) { return metric == Metric::kUtil || metric == Metric::kEngineUtil; }

void add_gaps(std::vector<double> times, std::vector<double>& gaps) {
  std::ranges::sort(times);
  for (size_t i = 1; i < times.size(); ++i) {
    if (times[i] - times[i - 1] > kInstant) gaps.push_back(times[i] - times[i - 1]);
  }
}

// For each file, the median time between two samples of a series. A file with only one sample of
// each takes the time between the files. Empty if nothing gives a period.
std::vector<double> sampling_periods(const Samples& samples) {
  std::vector<std::vector<double>> gaps(samples.sources);
  std::vector<double> across_files;
  for (const auto& [name, gpu] : samples.gpus) {
    std::vector<double> all_times;
    for (const Series& series : gpu.series) {
      std::vector<double> times;
      times.reserve(series.samples.size());
      for (const Sample& sample : series.samples) times.push_back(sample.time_s);
      if (is_util(series.metric)) all_times.insert(all_times.end(), times.begin(), times.end());
      add_gaps(std::move(times), gaps[series.source]);
    }
    add_gaps(std::move(all_times), across_files);
  }
  const std::optional<double> overall =
      across_files.empty() ? samples.snapshot_s : median_of(std::move(across_files));
  if (!overall) return {};
  std::vector<double> periods;
  periods.reserve(gaps.size());
  for (auto& of_file : gaps) periods.push_back(median_of(std::move(of_file)).value_or(*overall));
  return periods;
}

// One metric of one GPU or MIG instance at one moment. An exporter gives each owner either a copy
// of the whole's value, or its own part. Two scrapers give each value twice.
class Tally {
 public:
  Tally(Readings readings, Metric metric, std::string_view instance) {
    for (const Reading& reading : readings) {
      if (reading.series->metric != metric || reading.series->instance != instance) continue;
      double& value = by_owner_[reading.series->owner];
      value = std::max(value, reading.value);
      least_ = std::min(least_, reading.value);
      most_ = std::max(most_, reading.value);
    }
  }

  explicit operator bool() const { return !by_owner_.empty(); }
  double least() const { return least_; }
  double most() const { return most_; }

  // Several owners, and no series for the whole that is at least as large as each of theirs.
  bool lacks_total() const {
    const auto total = by_owner_.find("");
    if (total == by_owner_.end()) return by_owner_.size() > 1;
    return total->second < most_ && by_owner_.size() > 2;
  }

  double sum_of_owners() const {
    double sum = 0;
    for (const auto& [owner, value] : by_owner_) sum += owner.empty() ? 0 : value;
    return sum;
  }

  bool has_parts() const {
    return lacks_total() && std::ranges::any_of(by_owner_, [&](const auto& entry) {
             return !entry.first.empty() && entry.second != most_;
           });
  }

  double whole() const { return has_parts() ? sum_of_owners() : most_; }

 private:
  std::map<std::string_view, double> by_owner_;
  double least_ = HUGE_VAL;
  double most_ = 0;
};

// What the readings of one moment say of one GPU or MIG instance.
struct State {
  std::optional<double> util;
  std::optional<double> used_gib;
  std::optional<double> total_gib;
  double reserved_gib = 0;
  bool shows_reserve = false;
};

State state_of(Readings readings, std::string_view instance, std::optional<double> nominal_gib) {
  const auto tally = [&](Metric metric) { return Tally(readings, metric, instance); };
  State state;
  const Tally util = tally(Metric::kUtil);
  const Tally engine = tally(Metric::kEngineUtil);
  if (const Tally& best = engine && (!util || !instance.empty()) ? engine : util) {
    state.util = std::min(best.whole(), 1.0);
  }

  const Tally used = tally(Metric::kUsedGib);
  const Tally free = tally(Metric::kFreeGib);
  const Tally total = tally(Metric::kTotalGib);
  state.reserved_gib = tally(Metric::kReservedGib).most();
  state.shows_reserve = state.reserved_gib > 0 || (free && used);
  if (total) nominal_gib = state.total_gib = total.least();
  if (used) {
    // Equal values are parts too, where the free memory leaves room for them all.
    const bool sums =
        used.has_parts() || (used.lacks_total() && free && nominal_gib &&
                             used.sum_of_owners() + free.most() <= kSizeTolerance * *nominal_gib);
    state.used_gib = sums ? used.sum_of_owners() : used.most();
    if (free && !(sums && nominal_gib)) {
      const double usable = *state.used_gib + free.least();
      if (!total) state.total_gib = usable + state.reserved_gib;
      state.reserved_gib = std::max(state.reserved_gib, *state.total_gib - usable);
    }
  } else if (total && free) {
    state.used_gib = std::max(0.0, total.least() - free.least() - state.reserved_gib);
  }
  return state;
}

class HistoryBuilder {
 public:
  HistoryBuilder(const std::string& model, const std::vector<double>& periods)
      : history_{model}, nominal_gib_(model_memory_gib(model)), periods_(periods) {}

  void add(Readings readings) {
    State whole = state_of(readings, "", nominal_gib_);
    if (whole.total_gib > 0.0) {
      totals_.push_back(*whole.total_gib);
      reserves_.push_back(whole.shows_reserve ? whole.reserved_gib : kUsualReservedGib);
    }
    add_instances(readings, whole);
    if (whole.used_gib) history_.used_gib.push_back({readings.front().time_s, *whole.used_gib});
    if (!whole.util) return;
    const Reading& first = *std::ranges::find_if(
        readings, [](const Reading& reading) { return is_util(reading.series->metric); });
    history_.moments.push_back({first.time_s, periods_[first.series->source],
                                std::min(*whole.util, 1.0), owners_in(readings)});
  }

  GpuHistory finish() && {
    history_.memory_gib = median_of(totals_);
    if (history_.memory_gib) {
      history_.reserved_gib = std::min(*median_of(reserves_), *history_.memory_gib / 2);
      return std::move(history_);
    }
    // MIG instances need not cover their GPU, so their sum is only a lower bound.
    const double known =
        std::max(nominal_gib_.value_or(0), median_of(instance_totals_).value_or(0));
    if (known > 0 && peak_of(history_.used_gib) <= kSizeTolerance * known) {
      history_.memory_gib = known;
      history_.reserved_gib = std::min(kUsualReservedGib, known / 2);
    }
    return std::move(history_);
  }

 private:
  void add_instances(Readings readings, State& whole) {
    std::map<std::string_view, double> shares;
    for (const Reading& reading : readings) {
      if (!reading.series->instance.empty())
        shares[reading.series->instance] = reading.series->share;
    }
    State sum;
    const auto add_to = [](std::optional<double>& total, std::optional<double> part,
                           double weight) {
      if (part) total = total.value_or(0) + *part * weight;
    };
    for (const auto& [instance, share] : shares) {
      const State part = state_of(readings, instance, std::nullopt);
      add_to(sum.util, part.util, share);
      add_to(sum.used_gib, part.used_gib, 1);
      add_to(sum.total_gib, part.total_gib, 1);
    }
    whole.util = std::max(whole.util, sum.util);
    whole.used_gib = std::max(whole.used_gib, sum.used_gib);
    if (sum.total_gib) instance_totals_.push_back(*sum.total_gib);
  }

  int owners_in(Readings readings) {
    std::set<std::string> names;
    for (const Reading& reading : readings) {
      if (is_util(reading.series->metric)) names.insert(reading.series->owner);
    }
    names.erase("");
    const auto [entry, is_new] = owner_sets_.emplace(std::move(names), owner_sets_.size());
    if (is_new) history_.owner_sets.emplace_back(entry->first.begin(), entry->first.end());
    return entry->second;
  }

  GpuHistory history_;
  std::optional<double> nominal_gib_;
  const std::vector<double>& periods_;
  std::map<std::set<std::string>, int> owner_sets_;
  std::vector<double> totals_;
  std::vector<double> reserves_;
  std::vector<double> instance_totals_;
};

// Readings that lie within half a period of each other are of one moment.
GpuHistory history_of(const SampledGpu& gpu, const std::vector<double>& periods) {
  std::vector<Reading> readings;
  for (const Series& series : gpu.series) {
    for (const Sample& sample : series.samples)
      readings.push_back({sample.time_s, sample.value, &series});
  }
  std::ranges::stable_sort(readings, {}, &Reading::time_s);
  HistoryBuilder builder(gpu.model, periods);
  for (size_t first = 0, end = 0; first < readings.size(); first = end) {
    double period = periods[readings[first].series->source];
    for (end = first + 1; end < readings.size(); ++end) {
      period = std::min(period, periods[readings[end].series->source]);
      if (readings[end].time_s - readings[first].time_s >= period / 2) break;
    }
    builder.add(std::span(readings).subspan(first, end - first));
  }
  return std::move(builder).finish();
}

}  // namespace

double peak_of(std::span<const Sample> samples) {
  return samples.empty() ? 0 : std::ranges::max(samples, {}, &Sample::value).value;
}

std::optional<double> median_of(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<GpuHistory> histories_of(Samples& samples) {
  const std::vector<double> periods = sampling_periods(samples);
  std::vector<GpuHistory> histories;
  for (auto& [name, gpu] : samples.gpus) {
    int64_t of_util = 0;
    int64_t of_memory = 0;
    for (const Series& series : gpu.series) {
      (is_util(series.metric) ? of_util : of_memory) += std::ssize(series.samples);
    }
    if (of_util == 0) {
      if (of_memory > 0)
        samples.notes.skipped["memory of a pod or GPU that has no utilisation"] += of_memory;
    } else if (periods.empty()) {
      samples.notes.skipped["a lone sample of utilisation; a trace needs samples over time"] +=
          of_util;
    } else {
      histories.push_back(history_of(gpu, periods));
    }
    gpu.series = {};
  }
  return histories;
}

}  // namespace cotenant::fleet
