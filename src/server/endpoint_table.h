#pragma once

#include "policy/models/actions.h"
#include "server/catalog.h"
#include "server/definitions.h"
#include "server/event_queue.h"
#include "server/runtime.h"

namespace cotenant {

// Makes the endpoints of each servable, and has the catalog lead to them. For the controller's
// thread alone.
class EndpointTable {
 public:
  EndpointTable(Runtime& runtime, Catalog& catalog, std::shared_ptr<EventQueue> events)
      : runtime_(runtime), catalog_(catalog), events_(std::move(events)) {}

  void publish(const model_action::Publish& action,
               const std::shared_ptr<LoadedDefinition>& loaded);
  void set_status(const model_action::SetStatus& action);
  void withdraw(ServableId servable) { servables_.erase(servable); }

  // The requests so far of all that serves, by planned name.
  model_event::Observed traffic() const;

 private:
  struct Servable {
    std::shared_ptr<LoadedDefinition> loaded;
    Endpoints endpoints;
  };

  std::shared_ptr<Queue> queue_for(const ServedVersion& version, const std::string& planned_name,
                                   const model_action::Publish& action) const;
  std::shared_ptr<Endpoint> pipeline_endpoint(const PipelineConfig& pipeline,
                                              const model_action::Publish& action) const;

  Runtime& runtime_;
  Catalog& catalog_;
  std::shared_ptr<EventQueue> events_;
  std::map<ServableId, Servable> servables_;
};

}  // namespace cotenant
