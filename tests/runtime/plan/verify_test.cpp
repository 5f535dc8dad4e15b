// The verifier, by damaging a good plan in each way, and what it is built on.
#include <gmock/gmock.h>

#include <array>

#include "runtime/plan/access.h"
#include "runtime/plan/listing.h"
#include "runtime/plan/ops/matmul.h"
#include "runtime/plan/routing.h"
#include "runtime/plan/summary.h"
#include "runtime/plan/topology.h"
#include "runtime/plan/verify.h"
#include "runtime/plan/verify/usage.h"
#include "support/philox.h"
#include "tests/runtime/exec/sample_plan.h"
#include "tests/support/refusal.h"

namespace plait::plan {
namespace {

using namespace test;
using testing::AllOf;
using testing::HasSubstr;
using Kind = ExtentNode::Kind;

class Verifier : public testing::Test {
 protected:
  std::string verdict() {
    return refusal([&] { verify(plan); });
  }
  View& operand(Forward instruction, int index) {
    return std::get<Kernel>(forward[instruction].operation).parts[0].operands[index];
  }
  Collective& reduce() { return std::get<Collective>(forward[kReduce].operation); }

  Plan plan = samplePlan();
  Entry& entry = plan.entries[0];
  std::vector<Instruction>& forward = entry.fragments[0].instructions;
};

TEST_F(Verifier, AcceptsEveryBatchSize) {
  EXPECT_EQ(verdict(), "(accepted)");
  for (int64_t batch = 1; batch <= 12; ++batch) EXPECT_NO_THROW(verifyBinding(plan, entry, {&batch, 1}));
}

TEST(History, KnowsTheLatestConflictForEachByte) {
  const DeviceClass layout{.addresses = {{1024}}};
  const checks::PlacedUsage placed{.layout = &layout};
  const auto touch = [](int64_t start, int64_t end, bool writes) {
    return checks::Touch{.writes = writes, .footprint = {start, end, end - start}};
  };
  checks::History history;
  history.add(placed, touch(0, 100, true), 0);
  history.add(placed, touch(40, 60, true), 1);
  history.add(placed, touch(90, 110, false), 2);
  EXPECT_EQ(history.latestConflict(placed, touch(0, 40, false)), 0);
  EXPECT_EQ(history.latestConflict(placed, touch(0, 41, false)), 1);
  EXPECT_EQ(history.latestConflict(placed, touch(60, 110, false)), 0);
  EXPECT_EQ(history.latestConflict(placed, touch(60, 91, true)), 2);
  EXPECT_EQ(history.latestConflict(placed, touch(110, 120, true)), -1);
}

TEST_F(Verifier, FindsATableWithoutItsFrequencies) {
  plan.states[0].initializer = {.kind = Initializer::Kind::Cosines};
  EXPECT_THAT(verdict(), HasSubstr("it has not one frequency for each column"));
}

TEST_F(Verifier, FindsAReceiveWithoutASend) {
  entry.transfers[0].source.range.count = Extent::One;
  EXPECT_THAT(verdict(), HasSubstr("in transfer 'y', device 2 receives element 1, which no device sends"));
}

TEST_F(Verifier, FindsASendWithoutAReceive) {
  entry.schedules[2].steps.pop_back();
  EXPECT_THAT(verdict(), HasSubstr("device 3: it leaves out transfer 'y' for micro-batch 1"));
}

TEST_F(Verifier, FindsRendezvousListInAnotherOrder) {
  std::swap(entry.schedules[1].steps[0].action, entry.schedules[1].steps[2].action);
  EXPECT_THAT(verdict(), AllOf(HasSubstr("device 2"), HasSubstr("against the order of all devices")));
}

TEST_F(Verifier, FindsWaitsForLaterWork) {
  entry.schedules[0].steps[0].after = {1};
  EXPECT_THAT(verdict(), HasSubstr("'forward' for micro-batch 0 waits for what is not before it"));
  forward[kSums].after = {kReduce};
  EXPECT_THAT(verdict(), HasSubstr("instruction 2 ('sums'): it waits for what is not before it"));
}

TEST_F(Verifier, FindsMembersThatDisagreeOnCounts) {
  Collective::Item& item = reduce().items[0];
  item.inputCount = item.outputCount = coordinate(plan, kReplicaAxis);
  EXPECT_THAT(verdict(), HasSubstr("one member brings 0 elements, and another 1"));
  reduce().kind = Collective::Kind::AllGather;
  item.outputCount = plan.extents.constant(4);
  item.inputCount = Extent::One;
  EXPECT_THAT(verdict(), HasSubstr("parts are less than the whole"));
}

TEST_F(Verifier, ChecksAnAllToAllAndCountsItsBlocks) {
  const int64_t before = summarize(plan, entry)[0].sentBytes - 21;  // Without the all-reduce.
  reduce().kind = Collective::Kind::AllToAll;
  Collective::Item& item = reduce().items[0];
  item.rows = item.columns = plan.extents.constant(3);
  item.unit = plan.extents.constant(2);
  EXPECT_THAT(verdict(), HasSubstr("does not consist of its blocks"));
  item.inputCount = item.outputCount = plan.extents.constant(6);
  EXPECT_THAT(verdict(), HasSubstr("it receives into what it sends"));
  item.output.base = kAlignment;
  EXPECT_EQ(verdict(), "(accepted)");
  EXPECT_EQ(summarize(plan, entry)[0].sentBytes - before, 2 * 2 * 4);  // Two blocks leave, and one stays.
}

TEST_F(Verifier, ChecksAPermuteAndCountsItsBytes) {
  reduce().kind = Collective::Kind::Permute;
  Collective::Item& item = reduce().items[0];
  item.output.base = kAlignment;
  item.inputCount = item.outputCount = coordinate(plan, kReplicaAxis);
  reduce().shift = -1;
  EXPECT_THAT(verdict(), HasSubstr("a member sends 0 elements to one that expects 2"));
  item.inputCount = item.outputCount = plan.extents.constant(4);
  EXPECT_EQ(verdict(), "(accepted)");
  std::vector<std::array<double, 3>> flows;
  summarize(plan, entry, [&](const Flow& flow) {
    if (flow.action.kind == Action::Kind::Fragment)
      flows.push_back({1.0 * flow.source, 1.0 * flow.destination, flow.bytes});
  });
  EXPECT_EQ(flows, (std::vector<std::array<double, 3>>{{0, 2, 16}, {1, 0, 16}, {2, 1, 16}}));
}

TEST_F(Verifier, FindsAxesThatTheMeshLacks) {
  reduce().axes = {2};
  EXPECT_THAT(verdict(), HasSubstr("not rising axes of the mesh"));
  reduce().axes = {0, 1};
  EXPECT_EQ(verdict(), "(accepted)");
  entry.transfers[0].pairedAxes = {1, 0};
  EXPECT_THAT(verdict(), HasSubstr("transfer 'y': its axes are not rising"));
  plan.groups[1].axes[1].name = "other";
  EXPECT_THAT(verdict(), HasSubstr("the groups have different axes"));
}

TEST_F(Verifier, HoldsACallToItsSchema) {
  const Extent four = plan.extents.constant(4);
  const Address g = operand(kSums, 1).address;
  Address sums = g;
  sums.base = kAlignment;
  Operation& operation = entry.fragments[1].instructions.emplace_back().operation;
  const Call good = makeCall("scan", {{"input", {g}, {four}}, {"result", {sums}, {four}}}, {{"dim", int64_t{0}}});
  const auto verdictWith = [&](const auto& change) {
    Call call = good;
    change(call);
    operation = call;
    return verdict();
  };
  EXPECT_EQ(verdictWith([](Call&) {}), "(accepted)");
  EXPECT_THAT(listing(plan, entry), HasSubstr("scan f32[4] -> f32[4]"));
  EXPECT_THAT(verdictWith([](Call& call) { call.op = "sort"; }), HasSubstr("does not know the op 'sort'"));
  EXPECT_THAT(verdictWith([](Call& call) { call.attributes[0].name = "axis"; }), HasSubstr("the attribute 'axis'"));
  EXPECT_THAT(verdictWith([](Call& call) { call.attributes[0].value = 0.5; }), HasSubstr("has the wrong type"));
  EXPECT_THAT(verdictWith([](Call& call) { call.operands.pop_back(); }), HasSubstr("lacks the operand 'result'"));
  EXPECT_THAT(verdictWith([](Call& call) { call.operands[1].writes = false; }), HasSubstr("the wrong access"));
  EXPECT_THAT(verdictWith([](Call& call) { call.operands[1].accumulate = Accumulate::Always; }), HasSubstr("added to"));
  EXPECT_THAT(verdictWith([](Call& call) { call.operands[1].view.address.dtype = DType::I32; }),
              HasSubstr("scan cannot take 'result' as i32"));
  EXPECT_THAT(
      verdictWith([&](Call& call) { call.operands[0].shape = call.operands[1].shape = {plan.extents.constant(99)}; }),
      HasSubstr("outside slot"));

  operation = Matmul{.a = {g, {four, four, Extent::One}},
                     .b = {g, {four, four, Extent::One}},
                     .c = {sums, {four, four, Extent::One}}}
                  .call();
  EXPECT_EQ(verdict(), "(accepted)");
  std::get<Call>(operation).operands[1].shape[1] = four;
  EXPECT_THAT(verdict(), HasSubstr("its operands disagree on 'k': 1 and 4"));
}

TEST_F(Verifier, RefusesWhatNoBackEndDoesWithADType) {
  Collective::Item& item = reduce().items[0];
  item.input.dtype = item.output.dtype = DType::Bool;
  EXPECT_THAT(verdict(), HasSubstr("a collective cannot sum bool"));
  item.input.dtype = item.output.dtype = DType::F8E4M3;
  EXPECT_THAT(verdict(), HasSubstr("a collective cannot take FP8"));
}

TEST_F(Verifier, FindsAMissingEventInAFragment) {
  forward[kReduce].after.clear();
  EXPECT_THAT(verdict(), HasSubstr("instruction 2 ('sums') on the side stream and instruction 3 ('reduce') on the "
                                   "replica stream use the same bytes"));
}

TEST_F(Verifier, FindsAMissingEventBetweenSteps) {
  entry.schedules[0].steps[3].after = {0};
  EXPECT_THAT(verdict(),
              HasSubstr("'forward' for micro-batch 1 and transfer 'y' for micro-batch 1 use the same bytes"));
}

TEST_F(Verifier, FindsMemoryReusedWhileItIsSent) {
  std::vector<int64_t>& instances = plan.classes[0].addresses[entry.transfers[0].source.address.slot];
  instances[1] = instances[0];
  EXPECT_THAT(verdict(),
              HasSubstr("transfer 'y' for micro-batch 0 and 'forward' for micro-batch 1 use the same bytes"));
  entry.schedules[0].steps[2].after = {1};
  EXPECT_EQ(verdict(), "(accepted)");
}

TEST_F(Verifier, FindsSlotsThatShareBytesInOneMicroBatchOnly) {
  std::vector<std::vector<int64_t>>& addresses = plan.classes[1].addresses;
  addresses[operand(kMatmul, 2).address.slot][1] = addresses[operand(kSums, 1).address.slot][0];
  EXPECT_THAT(verdict(), AllOf(HasSubstr("device 2: 'forward' for micro-batch 1"), HasSubstr("no event orders them")));
}

TEST_F(Verifier, FindsAccessesOutsideTheirMemory) {
  const Plan good = plan;
  operand(kMatmul, 2).address.offset =
      combine(plan, Kind::Mul, coordinate(plan, kReplicaAxis), plan.extents.constant(61));
  EXPECT_THAT(verdict(),
              AllOf(HasSubstr("device 2"), HasSubstr("uses bytes 488 to 520, outside slot 8, which has 512")));
  plan = good;
  plan.classes[0].addresses.back()[0] = plan.entries[0].schedules[0].arenaBytes;
  EXPECT_THAT(verdict(), HasSubstr("the gradient of 'w': on device 0 it lies outside"));
  plan.entries[0].gradients.clear();
  EXPECT_THAT(verdict(), HasSubstr("outside the arena"));
  plan = good;
  plan.classes[2].stateBytes = 0;
  EXPECT_THAT(verdict(), HasSubstr("state 'table': on device 3 it lies outside"));
}

TEST_F(Verifier, FindsAWriteToTheInputs) {
  operand(kMatmul, 2).address = operand(kMatmul, 0).address;
  forward[kSums].after = {kMatmul};
  EXPECT_THAT(verdict(), HasSubstr("it writes to the inputs"));
}

TEST_F(Verifier, FindsDroppedRows) {
  entry.outputs[0].shard.axes[0][0].count = Extent::One;
  EXPECT_THAT(verdict(), HasSubstr("output 'y': its shards hold 16 of its 48 elements"));
}

TEST_F(Verifier, FindsAFalseClaimAboutAnExtent) {
  operand(kMatmul, 2).address.offset =
      plan.extents.insert({.kind = Kind::Max, .lhs = Extent::One, .upperBound = 8, .multipleOf = 8});
  EXPECT_THAT(verdict(), HasSubstr("an extent is 1, but was said to be a multiple of 8"));
}

TEST_F(Verifier, FindsALaunchThatDoesNotFitItsInstruction) {
  Kernel& kernel = std::get<Kernel>(forward[kMatmul].operation);
  kernel.cudaKernel = 0;
  plan.cudaKernels = {{.launch = {.tile = std::vector<int64_t>(kernel.parts[0].shape.size(), 1)}}};
  CudaLaunch& launch = plan.cudaKernels[0].launch;
  EXPECT_EQ(verdict(), "(accepted)");
  launch.fields = {100};
  EXPECT_THAT(verdict(), HasSubstr("takes an extent that it lacks"));
  launch.unitsPerTeam = 0;
  EXPECT_THAT(verdict(), HasSubstr("an impossible launch"));
  launch.tile.clear();
  EXPECT_THAT(verdict(), HasSubstr("is for another shape"));
}

TEST(Footprints, SlicesOfOneTensorAreApart) {
  ExtentTable table;
  // Rows of 12 as 3 heads of 4: `width` columns from `start` in each of `heads` heads.
  const auto slice = [&](int64_t start, int64_t heads, int64_t width) {
    const Access access{.address = {.offset = table.constant(start)},
                        .axes = {{table.constant(5), table.constant(12)}, {table.constant(heads), table.constant(4)}},
                        .width = width};
    return footprintOf(access, table.evaluate({}, {}));
  };
  EXPECT_FALSE(mayOverlap(slice(0, 2, 4), slice(8, 1, 4)));
  EXPECT_FALSE(mayOverlap(slice(0, 3, 2), slice(2, 3, 2)));
  EXPECT_FALSE(mayOverlap(slice(0, 2, 2), slice(8, 1, 2)));
  EXPECT_TRUE(mayOverlap(slice(0, 2, 4), slice(7, 1, 4)));
  EXPECT_TRUE(mayOverlap(slice(0, 2, 4), slice(8, 1, 4), 4));
  EXPECT_FALSE(mayOverlap(slice(0, 0, 4), slice(0, 1, 4)));
}

TEST(Footprints, NeverMissASharedByte) {
  uint64_t draws = 0;
  const auto random = [&] { return philox(1, draws++, 0)[0]; };
  ExtentTable table;
  for (int value = 0; value < 24; ++value) table.constant(value);
  const ExtentValues values = table.evaluate({}, {});
  for (int trial = 0; trial < 5000; ++trial) {
    std::array<Footprint, 2> footprints;
    std::array<std::vector<bool>, 2> used;
    for (int side = 0; side < 2; ++side) {
      const uint32_t start = random() % 24, rows = random() % 4, pitch = random() % 6 * 4, columns = random() % 4;
      const uint32_t step = random() % 5;
      footprints[side] = footprintOf(
          {{.offset = Extent{start}}, {{Extent{rows}, Extent{pitch}}, {Extent{columns}, Extent{step}}}}, values);
      used[side].resize(128);
      for (uint32_t i = 0; i < rows * columns; ++i) used[side][start + i / columns * pitch + i % columns * step] = true;
    }
    bool shared = false;
    for (int element = 0; element < 128; ++element) shared |= used[0][element] && used[1][element];
    ASSERT_TRUE(!shared || mayOverlap(footprints[0], footprints[1])) << "trial " << trial;
  }
}

TEST(Routes, PreferTheDeviceItselfAndTakeTurns) {
  Plan plan = samplePlan();
  Evaluator evaluate(plan.extents, sizeBounds(plan));
  const auto routesOf = [&](const Transfer& transfer) {
    std::vector<std::array<int64_t, 5>> result;
    for (const Route& r : route(plan, transfer, 1, evaluate)) {
      result.push_back({r.source, r.destination, r.sourceOffset, r.destinationOffset, r.count});
    }
    return result;
  };
  using Routes = std::vector<std::array<int64_t, 5>>;
  Transfer transfer = plan.entries[0].transfers[0];
  EXPECT_EQ(routesOf(transfer), (Routes{{0, 2, 0, 0, 8}, {1, 2, 0, 8, 4}, {1, 3, 4, 0, 4}, {2, 3, 0, 4, 8}}));
  std::swap(transfer.source, transfer.destination);
  transfer.source.range = transfer.destination.range = {Extent::Zero, Extent::One};
  EXPECT_EQ(routesOf(transfer), (Routes{{2, 0, 0, 0, 1}, {3, 1, 0, 0, 1}, {2, 2, 0, 0, 1}}));
}

TEST(Summary, CountsEachDevicesOwnShare) {
  const Plan plan = samplePlan();
  const std::vector<DeviceSummary> devices = summarize(plan, plan.entries[0]);
  ASSERT_EQ(devices.size(), 4);
  EXPECT_EQ(devices[0].parameterBytes, 16);
  EXPECT_EQ(devices[2].parameterBytes, 16 + 30 * (4 + 2));
  EXPECT_EQ(devices[0].optimizerBytes, 4);
  EXPECT_EQ(devices[2].optimizerBytes, 8);
  EXPECT_EQ(devices[0].sentBytes, 2 * 32 + 21);  // Two rows twice, and 4/3 of the gradient.
  EXPECT_EQ(devices[3].sentBytes, 0);
  EXPECT_THAT(listing(plan, plan.entries[0]), HasSubstr("order on devices 0-1: f0.0 t0.0 f0.1 t0.1 f1.0"));
}

}  // namespace
}  // namespace plait::plan
