#pragma once

#include "client/upstream.h"
#include "server/queue.h"

namespace cotenant {

// What the owner of a forwarding queue may want to hear of.
struct ForwardingHooks {
  std::function<void()> sent = [] {};
  std::function<void(int http_status)> answered = [](int /*http_status*/) {};  // 0: no reply came.
  bool shares_versions = false;  // A reply bears the version that the other server answered from.
};

// A queue whose tasks another server runs. At most `max_queue` of them are under way at once, each
// for at most `max_wait`.
std::shared_ptr<Queue> make_upstream_queue(Description description,
                                           std::shared_ptr<client::Upstream> upstream,
                                           ForwardingHooks hooks = {});

}  // namespace cotenant
