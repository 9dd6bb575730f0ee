#include "client/flows.h"

#include <algorithm>

#include "client/open_loop.h"
#include "util/clock.h"

namespace cotenant::client {
namespace {

// How far a flow has come.
class FlowCursor {
 public:
  explicit FlowCursor(const Flow& flow)
      : arrivals_(flow.arrivals),
        length_(flow.length),
        random_(seed_for(flow.seed, "order")),
        deck_(flow.requests) {
    advance();
  }

  Time due() const { return due_; }

  // A step of Fisher and Yates's shuffle.
  const std::string* take() {
    if (left_ == 0) left_ = deck_.size();
    const size_t drawn = random_.next() % left_;
    std::swap(deck_[drawn], deck_[--left_]);
    advance();
    return deck_[left_];
  }

 private:
  void advance() {
    const Time due = arrivals_.next();
    due_ = due < length_ ? due : kNever;
  }

  Arrivals arrivals_;
  Duration length_;
  Random random_;
  std::vector<const std::string*> deck_;
  size_t left_ = 0;
  Time due_{0};
};

}  // namespace

void send_flows(const Target& target, std::span<const Flow> flows, Duration timeout,
                const std::function<void(const Exchange&, const Response&)>& answered,
                const std::function<bool()>& should_stop) {
  std::vector<FlowCursor> cursors(flows.begin(), flows.end());
  const Time start = clock_now();
  const auto next = [&]() -> std::optional<ScheduledRequest> {
    const auto first = std::ranges::min_element(cursors, {}, &FlowCursor::due);
    if (first == cursors.end() || first->due() == kNever || should_stop()) return std::nullopt;
    const Time due = start + first->due();
    return ScheduledRequest{due, first->take(), static_cast<size_t>(first - cursors.begin())};
  };
  send_open_loop(
      target, timeout, next, [&](const ScheduledRequest& request, const Response& response) {
        answered({request.tag, request.due - start, clock_now() - request.due}, response);
      });
}

}  // namespace cotenant::client
