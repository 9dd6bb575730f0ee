#include "policy/cluster/reconciler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <set>

#include "policy/planner/planner.h"

namespace cotenant::cluster {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

constexpr Duration kShrinkAfter = seconds(60);
constexpr Duration kLease = seconds(10);
constexpr Duration kLoadTime = seconds(4);

// An API server and some servers, a second at a time. A node holds a little under 100 requests a
// second. Every step checks that requests go only where they can be served.
class World {
 public:
  explicit World(int nodes) {
    for (int i = 0; i < nodes; ++i) add_node(std::string(1, static_cast<char>('a' + i)));
  }

  void add_node(const std::string& name) {
    view.nodes[name] = {};
    view.reports[name] = {
        .address = name + ":8000", .hardware = "same", .devices = {{.memory_mib = 1000}}};
    alive.insert(name);
  }

  ModelService& add(const std::string& name, double rate) {
    rates[name] = rate;
    return view.services[name] = {
               .name = name, .spec = {.name = name, .slo_ms = 500}, .revision = "1"};
  }

  void run(int steps) {
    while (steps-- > 0) step();
  }

  std::vector<std::string> nodes_of(const std::string& model) const {
    std::vector<std::string> nodes;
    for (const auto& entry : status(model).weights) nodes.push_back(entry.first);
    return nodes;
  }

  size_t nodes_in_use() const {
    std::set<std::string> nodes;
    for (const auto& entry : view.services) {
      for (const std::string& node : nodes_of(entry.first)) nodes.insert(node);
    }
    return nodes.size();
  }

  const ModelStatus& status(const std::string& model) const {
    return view.services.at(model).status;
  }

  ClusterView view;
  Reconciler reconciler{kShrinkAfter};
  std::set<std::string> alive;
  std::set<std::string> cannot_load;  // Nodes.
  std::map<std::string, double> rates;
  std::map<std::string, double> slowness;        // By node.
  std::map<std::string, FileIdentity> contents;  // By node.
  double memory_mib = 0;
  int loads = 0;
  int writes = 0;

 private:
  void step() {
    now_ += seconds(1);
    for (const std::string& node : alive) serve(node);
    const Changes changes = reconciler.decide(view, now_);
    for (const ModelPlacement& placement : changes.placements) {
      check_routes(placement);
      view.placements[placement.name] = placement;
    }
    for (const auto& [name, status] : changes.statuses) view.services[name].status = status;
    for (const std::string& name : changes.orphans) view.placements.erase(name);
    for (const std::string& name : changes.lapsed) view.leases.erase(name);
    writes += static_cast<int>(changes.placements.size());
  }

  void check_routes(const ModelPlacement& next) {
    const auto is_routed = [&](const Replica& r) { return r.weight > 0 && alive.contains(r.node); };
    for (const Replica& replica : next.replicas) {
      if (is_routed(replica)) {
        EXPECT_TRUE(view.reports[replica.node].models[next.model].serving) << replica.node;
      }
    }
    if (std::ranges::any_of(view.placements[next.name].replicas, is_routed)) {
      EXPECT_TRUE(std::ranges::any_of(next.replicas, is_routed)) << next.name;
    }
  }

  void serve(const std::string& node) {
    view.leases[node] = {node, std::to_string(now_.count()), kLease};
    NodeReport& report = view.reports[node];
    for (const auto& [model, rate] : rates) {
      const double part = rate / static_cast<double>(alive.size());
      report.traffic[model] = {part, part, 0.75 * part};
    }
    for (const auto& [name, placement] : view.placements) {
      if (placement.on(node) == nullptr) {
        loading_.erase({node, name});
        if (report.models.contains(name)) report.models[name].serving = false;
        continue;
      }
      const auto [started, is_new] = loading_.try_emplace({node, name}, now_);
      loads += is_new;
      if (now_ < started->second + kLoadTime) continue;
      ModelReport& model = report.models[name];
      model.revision = placement.revision;
      model.failure = cannot_load.contains(node) ? "no such file" : "";
      model.serving = model.failure.empty();
      model.content = contents[node];
      const double latency_ms = 10 * (slowness.contains(node) ? slowness[node] : 1);
      if (model.serving) model.profile = {{.latency_ms = latency_ms, .memory_mib = memory_mib}};
    }
  }

  Time now_{0};
  std::map<std::pair<std::string, std::string>, Time> loading_;
};

TEST(Reconciler, OneVersionIsAnsweredFromOneSetOfFiles) {
  World world(2);
  world.add("m", 1).min_replicas = 2;
  world.contents = {{"a", {"m/1", 1, "first"}}, {"b", {"m/1", 1, "overwritten"}}};
  world.run(20);
  EXPECT_THAT(world.nodes_of("m"), ElementsAre("a"));

  // The digest outlasts the replica that it came from.
  world.alive.erase("a");
  world.run(20);
  EXPECT_THAT(world.nodes_of("m"), SizeIs(0));
  EXPECT_EQ(world.view.placements.at("m").content.digest, "first");

  world.contents["b"] = {"m/2", 2, "overwritten"};
  world.run(5);
  EXPECT_THAT(world.nodes_of("m"), ElementsAre("b"));
}

TEST(Reconciler, LightModelsShareOneNode) {
  World world(4);
  for (const char* name : {"x", "y", "z"}) world.add(name, 10);
  world.run(2);
  EXPECT_EQ(world.status("x").unready.reason, "Loading");
  world.run(20);
  EXPECT_EQ(world.nodes_in_use(), 1);
  EXPECT_EQ(world.loads, 3);
  EXPECT_EQ(world.status("x"), (ModelStatus{0, {}, {}, {{"a", kWhole}}, 10, 0.75}));
}

TEST(Reconciler, OnlyTheModelThatGrewSpreadsAndItGivesNodesBackAfterALull) {
  World world(5);
  world.add("big", 30);
  world.add("small", 10);
  world.run(20);
  world.rates["big"] = 180;
  world.run(20);
  EXPECT_THAT(world.nodes_of("big"), ElementsAre("a", "b", "c"));
  EXPECT_THAT(world.nodes_of("small"), ElementsAre("a"));
  EXPECT_EQ(world.loads, 4);
  EXPECT_LT(world.status("big").weights.at("a"), world.status("big").weights.at("b"));

  world.rates["big"] = 30;
  world.run(55);
  EXPECT_EQ(world.nodes_in_use(), 3);
  world.run(15);
  EXPECT_EQ(world.nodes_in_use(), 1);
  EXPECT_EQ(world.loads, 4);
}

TEST(Reconciler, NodesWithJobsAreTakenLastAndEmptiedFirst) {
  World world(3);
  world.view.reports["a"].jobs = 1;
  world.memory_mib = 600;
  world.add("x", 10);
  world.add("y", 10);
  world.run(30);
  EXPECT_EQ(world.nodes_in_use(), 2);
  EXPECT_TRUE(world.view.reports["a"].models.empty());
  world.view.reports["b"].jobs = 1;
  world.memory_mib = 100;
  world.run(20);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("c"));
  EXPECT_THAT(world.nodes_of("y"), ElementsAre("c"));
}

TEST(Reconciler, AStatedRateAndTheFewestReplicasHoldWithoutTraffic) {
  World world(6);
  world.add("x", 0).spec.rate = 200;
  world.add("y", 0).min_replicas = 2;
  world.run(200);
  EXPECT_THAT(world.nodes_of("x"), SizeIs(3));
  EXPECT_THAT(world.nodes_of("y"), SizeIs(2));
  EXPECT_EQ(world.nodes_in_use(), 3);
  world.view.services["y"].min_replicas = 1;
  world.run(5);
  EXPECT_THAT(world.nodes_of("y"), SizeIs(1));
  world.view.services["y"].min_replicas = 7;
  world.run(20);
  EXPECT_EQ(world.status("y").unfit.reason, "TooFewNodes");
}

TEST(Reconciler, NoiseAndARestartChangeNothing) {
  World world(12);
  std::minstd_rand random(1);
  std::map<std::string, double> means;
  for (int i = 0; i < 14; ++i) means[world.add("m" + std::to_string(i), 0).name] = 2 + i * i * 0.6;
  const auto shake = [&](int steps) {
    while (steps-- > 0) {
      for (const auto& [name, mean] : means) {
        world.rates[name] = mean * std::uniform_real_distribution(0.93, 1.07)(random);
      }
      world.run(1);
    }
  };
  shake(150);
  EXPECT_LE(world.nodes_in_use(), 9);
  world.writes = 0;
  shake(100);
  world.reconciler = Reconciler(kShrinkAfter);
  shake(100);
  EXPECT_EQ(world.writes, 0);
}

TEST(Reconciler, ALargeClusterStaysNearAFreshPlanAsRatesFallAndRise) {
  World world(60);
  for (int i = 0; i < 24; ++i) world.add("m" + std::to_string(i), 8 + i * i * 0.4);
  for (const double factor : {1.0, 0.4, 2.2}) {
    for (int i = 0; auto& [name, rate] : world.rates) rate *= ++i % 2 == 1 ? factor : 1;
    world.run(100);
    PlanInput input{.devices = {{.count = 60}}};
    for (const auto& [name, service] : world.view.services) {
      ModelSpec& spec = input.models.emplace_back(service.spec);
      spec.profile = name;
      spec.rate = world.view.placements.at(name).rate;
      input.profiles.add({.model = name, .latency_ms = 10});
      EXPECT_EQ(service.status.unfit, StatusReason{});
    }
    EXPECT_LE(world.nodes_in_use(), 1.1 * plan_node(input).plan.devices.size()) << factor;
  }
}

TEST(Reconciler, ALostNodesModelsMoveOnceItsLeaseRunsOut) {
  World world(3);
  world.add("x", 10);
  world.add("pair", 10).min_replicas = 2;
  world.run(20);
  world.alive.erase("a");
  world.run(9);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("a"));
  world.run(3);
  EXPECT_THAT(world.nodes_of("pair"), ElementsAre("b"));
  EXPECT_NE(world.view.placements["x"].on("a"), nullptr) << "it may only be cut off";
  world.run(10);
  EXPECT_THAT(world.nodes_of("x"), SizeIs(1));
  EXPECT_THAT(world.nodes_of("pair"), ElementsAre("b", "c"));
  EXPECT_EQ(world.view.placements["x"].on("a"), nullptr);

  world.writes = 0;
  world.view.services["pair"].min_replicas = 3;
  world.reconciler = Reconciler(kShrinkAfter);
  world.run(5);
  EXPECT_EQ(world.view.placements["pair"].on("a"), nullptr) << "a new leader knows it is lost";
}

TEST(Reconciler, RoutesStayWhenEveryNodeFallsSilent) {
  World world(2);
  world.add("x", 10);
  world.run(20);
  const std::vector<Replica> before = world.view.placements["x"].replicas;
  const auto all = std::exchange(world.alive, {});
  world.run(30);
  EXPECT_EQ(world.view.placements["x"].replicas, before);
  EXPECT_EQ(world.status("x").unfit.reason, "NoNodes");
  world.alive = all;
  world.run(5);
  EXPECT_EQ(world.view.placements["x"].replicas, before);
  EXPECT_EQ(world.loads, 1);
}

TEST(Reconciler, ACordonedNodeKeepsOnlyWhatFitsNowhereElse) {
  World world(2);
  world.add("x", 110);
  world.run(30);
  world.view.nodes["a"].cordoned = true;
  world.run(20);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("a", "b"));
  world.add_node("c");
  world.run(20);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("b", "c"));
}

TEST(Reconciler, AServerThatIsLeavingServesUntilItsSuccessorIsReady) {
  World world(2);
  world.add("x", 10);
  world.run(20);
  world.view.reports["a"].leaving = true;
  world.run(2);
  EXPECT_THAT(world.view.placements["x"].replicas,
              ElementsAre(Replica{"a", "a:8000", 0, kWhole}, Replica{"b", "b:8000", kWhole, 0}));
  world.run(5);
  EXPECT_THAT(world.view.placements["x"].replicas,
              ElementsAre(Replica{"b", "b:8000", kWhole, kWhole}));
}

TEST(Reconciler, AFailedLoadIsTriedElsewhereButNotEverywhere) {
  World world(8);
  world.cannot_load = {"a"};
  world.add("x", 1);
  world.run(20);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("b"));

  World broken(8);
  broken.cannot_load = broken.alive;
  broken.add("y", 1);
  broken.run(100);
  EXPECT_EQ(broken.loads, 3);
  EXPECT_THAT(broken.status("y").unready.message, HasSubstr("no such file"));
}

TEST(Reconciler, AnOverloadIsExplainedAndCostsLightModelsNothing) {
  World world(2);
  world.add("big", 1000);
  world.add("small", 20);
  world.run(30);
  EXPECT_THAT(world.status("big").unfit.message, HasSubstr("of the 1200 requests a second"));
  EXPECT_THAT(world.nodes_of("big"), SizeIs(2));
  EXPECT_EQ(world.status("small").unfit, StatusReason{});
  world.writes = 0;
  world.run(30);
  EXPECT_EQ(world.writes, 0);
}

TEST(Reconciler, ASlowerNodeAndDriftAreBelieved) {
  World world(3);
  world.slowness["b"] = 2;
  world.add("x", 95);
  world.run(30);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("a", "b"));
  EXPECT_GT(world.status("x").weights.at("a"), 0.6 * kWhole);
  world.view.reports["a"].models["x"].drift = 1.5;
  world.run(30);
  EXPECT_THAT(world.nodes_of("x"), ElementsAre("a", "c"));
  world.view.reports["a"].models["x"].drift = 100;
  world.run(2);
  EXPECT_EQ(world.status("x").unfit.reason, "SloTooTight");
}

TEST(Reconciler, MemoryKeepsModelsApart) {
  World world(3);
  world.memory_mib = 600;
  world.add("x", 1);
  world.add("y", 1);
  world.run(40);
  EXPECT_EQ(world.nodes_in_use(), 2);
  EXPECT_EQ(world.loads, 3);
}

}  // namespace
}  // namespace cotenant::cluster
