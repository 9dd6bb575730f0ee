#pragma once

#include <string>

#include "server/service.h"

// What a running server says about itself. docs/serving.md lists the fields and the metrics.
namespace cotenant {

std::string status_json(const Service& service);
std::string prometheus_metrics(const Service& service);

}  // namespace cotenant
