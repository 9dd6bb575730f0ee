#pragma once

#include <vector>

#include "config/table.h"
#include "sim/fleet/readers/read_trace.h"

// Alibaba's cluster-trace-gpu-v2020, which is published as tables without headers.
namespace cotenant::fleet {

bool is_pai_table(const Table& table);

// Needs the instance and sensor tables, and uses the job table if it is there. As in GPUColo's
// study, what failed or used no GPU is dropped, and an instance over 100% is split.
Trace read_pai_2020(const std::vector<Table*>& tables, const ReadOptions& options);

}  // namespace cotenant::fleet
