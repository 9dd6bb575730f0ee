#pragma once

#include <vector>

#include "config/table.h"
#include "sim/fleet/readers/read_trace.h"

// The formats with one row for each job.
namespace cotenant::fleet {

// No trace is this long, and a double still holds its microseconds.
inline constexpr double kMostSeconds = 4e9;

Trace read_fleet_csv(const std::vector<Table*>& tables);

// Alibaba's cluster-trace-gpu-v2023 and cluster-trace-gpu-v2025.
Trace read_pods_2023(const std::vector<Table*>& tables, const ReadOptions& options);
Trace read_dlrm_2025(const std::vector<Table*>& tables, const ReadOptions& options);

// Adds a steady job, or counts it as skipped if it takes no GPU or no time.
void add_row(Trace& trace, const Job& job);

}  // namespace cotenant::fleet
