#include "sim/fleet/readers/pod_samples.h"

#include <algorithm>

namespace cotenant::fleet {

void read_pod_samples(Table& table, Samples& samples) {
  constexpr double kGib = 1 << 30;
  const Column time = table.column("timestamp_anon");
  const Column value = table.column("value");
  const Column pod = table.column("container_ip");
  std::map<std::string, std::vector<Sample>> by_pod;
  double largest = 0;
  while (table.next()) {
    if (table.blank(value) || table.blank(pod)) {
      ++samples.notes.skipped["no value or no pod"];
      continue;
    }
    const Sample sample{to_seconds(table.timestamp(time)), table.number(value, 0, 4096 * kGib)};
    largest = std::max(largest, sample.value);
    by_pod[std::string(table.text(pod))].push_back(sample);
  }
  // The two tables have the same columns. Only their values tell percent from bytes.
  const bool is_memory = largest > 1e5;
  const int source = samples.sources++;
  for (const auto& [name, read] : by_pod) {
    Series series{
        .metric = is_memory ? Metric::kUsedGib : Metric::kUtil, .owner = name, .source = source};
    for (const Sample& sample : read) {
      if (is_memory || sample.value <= 100) {
        series.samples.push_back({sample.time_s, sample.value / (is_memory ? kGib : 100)});
      } else {
        ++samples.notes.skipped["a duty cycle over 100%"];
      }
    }
    samples.gpus[name].series.push_back(std::move(series));
    samples.owners[name] = Kind::kInference;
  }
  samples.are_alike = true;
  samples.assume("Every sampled pod is inference, on one GPU.");
}

}  // namespace cotenant::fleet
