#pragma once

#include "config/table.h"
#include "sim/fleet/readers/samples.h"

// The output of `nvidia-smi --query-gpu=... --format=csv`, once or repeated over time.
namespace cotenant::fleet {

// The names by which a Table finds its header.
std::vector<std::string> nvidia_smi_columns();

// Also where it has no header, or lacks columns, so that reading it can say what to run.
bool is_nvidia_smi(const Table& table);

Samples read_nvidia_smi(const std::vector<Table*>& tables);

}  // namespace cotenant::fleet
