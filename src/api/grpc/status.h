#pragma once

#include <string>

namespace cotenant::rpc {

// As gRPC numbers them.
enum class StatusCode {
  kOk = 0,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

// How a call ends.
struct Status {
  StatusCode code = StatusCode::kOk;
  std::string text;
  bool forbids_retry = false;

  bool is_ok() const { return code == StatusCode::kOk; }
};

}  // namespace cotenant::rpc
