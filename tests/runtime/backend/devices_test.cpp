// Several devices and streams, and the life of a call.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "tests/runtime/backend/backend_test.h"
#include "tests/runtime/backend/kernel_builder.h"

namespace plait::testing {
namespace {

using enum plan::DType;
using enum plan::Opcode;
using plan::Axis;
using plan::Collective;
using plan::Extent;
using plan::Stream;

/// Three replicas of two shards, not in the order of their numbers.
plan::Group sixDevices() { return {3, 2, {4, 1, 0, 5, 2, 3}}; }

/// One bucket of all dtypes, with counts that leave parts uneven or empty.
void addCollective(Rig& rig, Collective::Kind kind, Axis axis, Collective::Reduction reduction) {
  rig.begin("collective " + describe({static_cast<int>(kind), static_cast<int>(axis), static_cast<int>(reduction)}));
  int64_t parts = axis == Axis::Replica ? rig.plan.groups[0].replicas : rig.plan.groups[0].shards;
  Collective op{kind, reduction, axis};
  for (auto [dtype, count] : {std::pair{F32, 7}, {BF16, 301}, {I64, 5}, {F32, 0}, {F32, 1}, {F32, 96}, {F32, 20001}}) {
    plan::Address input = rig.buffer("input", dtype, count + 1, anyOf(dtype));
    if (count % 2 == 1) input.offset = Extent::One;
    plan::Address output = kind == Collective::Kind::AllReduce ? input : rig.buffer("output", dtype, count);
    op.items.push_back({input, output, rig.constant(count), rig.share(count, axis, parts).count});
  }
  rig.add(op, axis == Axis::Replica ? Stream::Replica : Stream::Shard);
}

TEST_P(BackendTest, AllReduceGivesEveryMemberTheSameBits) {
  Rig rig({{4, 1, {2, 0, 3, 1}}});
  addCollective(rig, Collective::Kind::AllReduce, Axis::Replica, Collective::Reduction::Sum);
  Images images = check(rig);
  for (const Rig::Buffer& buffer : rig.buffers()) {
    int64_t first = (buffer.start + (buffer.count - 1) % 2).offset;
    size_t bytes = (buffer.count - 1) * plan::byteWidth(buffer.start.dtype);
    for (const auto& image : images) EXPECT_EQ(std::memcmp(&image[first], &images[0][first], bytes), 0) << buffer.name;
  }
}

TEST_P(BackendTest, Collectives) {
  for (const plan::Group& group : {sixDevices(), plan::Group{1, 1, {0}}}) {
    Rig rig({group});
    for (Axis axis : {Axis::Replica, Axis::Shard}) {
      for (auto kind : {Collective::Kind::AllReduce, Collective::Kind::AllGather, Collective::Kind::ReduceScatter}) {
        addCollective(rig, kind, axis, Collective::Reduction::Sum);
      }
      addCollective(rig, Collective::Kind::AllReduce, axis, Collective::Reduction::Max);
    }
    check(rig);
  }
}

TEST_P(BackendTest, AllGatherInPlace) {
  Rig rig({sixDevices()});
  plan::Address whole = rig.buffer("whole", BF16, 1000, uniform());
  plan::Range part = rig.share(1000, Axis::Replica, 3);
  plan::Address own = whole;
  own.offset = part.start;
  rig.add(Collective{.kind = Collective::Kind::AllGather, .items = {{own, whole, rig.constant(1000), part.count}}},
          Stream::Replica);
  check(rig);
}

TEST_P(BackendTest, Transfers) {
  // The groups share a device, and device 4 is idle.
  Rig rig({{3, 1, {0, 1, 2}}, {2, 2, {2, 3, 5, 6}}});
  for (auto [dtype, count] : {std::pair{F32, 1000}, {BF16, 7}, {I64, 2}, {F32, 0}, {F32, 100001}}) {
    for (bool whole : {false, true}) {
      rig.begin(std::string("transfer of ") + (whole ? "the whole" : "parts"));
      rig.enter(0);
      plan::Transfer::Side source{rig.buffer("source", dtype, count, anyOf(dtype)), rig.share(count, Axis::Replica, 3)};
      rig.enter(1);
      plan::Range wanted = whole ? plan::Range{Extent::Zero, rig.constant(count)} : rig.share(count, Axis::Replica, 2);
      rig.add(plan::Transfer{source, {rig.buffer("destination", dtype, count), wanted}});
    }
  }
  check(rig);
}

/// Adds `to = from * 3 + to`, whose result tells the order in which such steps ran.
int32_t addStep(Rig& rig, const plan::Address& from, const plan::Address& to, int64_t count,
                Stream stream = Stream::Compute, std::vector<int32_t> after = {}) {
  KernelBuilder k(rig, "step", {{count}});
  int32_t old = k.load({to, {Extent::One}});
  k.overwrite(old, k(Add, k(Mul, k.load({from, {Extent::One}}), k.integer(3)), old));
  return k.add(stream, std::move(after));
}

TEST_P(BackendTest, StreamsAndDevicesKeepTheirOrder) {
  constexpr int64_t kCount = 3000;
  Rig rig({{2, 1, {0, 1}}, {2, 1, {2, 3}}}, 6);
  auto buffer = [&](const char* name) { return rig.buffer(name, I64, kCount, anyOf(I64)); };
  plan::Address a = buffer("a");
  plan::Address b = buffer("b");
  plan::Address c = buffer("c");
  rig.enter(1);
  plan::Address d = buffer("d");
  plan::Address e = buffer("e");
  plan::Range all{Extent::Zero, rig.constant(kCount)};

  rig.enter(0);
  int32_t first = addStep(rig, c, a, kCount);
  int32_t side = addStep(rig, a, b, kCount, Stream::Side, {first});
  int32_t reduced = rig.add(Collective{.items = {{b, b, all.count}}}, Stream::Replica, {side});
  addStep(rig, a, c, kCount);
  addStep(rig, b, a, kCount, Stream::Compute, {reduced});
  rig.add(plan::Transfer{{a, all}, {d, all}, true});
  rig.enter(1);
  addStep(rig, d, e, kCount, Stream::Side);
  rig.add(plan::Transfer{{e, all}, {c, all}, true});
  check(rig);
}

constexpr int64_t kCallCount = Rig::kCallBytes / 8;

/// state = 3 input + state; output = state, by way of a temporary.
void addRunningTotal(Rig& rig, const plan::Address& state) {
  auto dense = [](Rig::CallSlot slot) { return plan::View{Rig::callAddress(slot, I64), {Extent::One}}; };
  addStep(rig, Rig::callAddress(Rig::CallSlot::Inputs, I64), state, kCallCount);
  for (const auto& [from, to] : {std::pair{plan::View{state, {Extent::One}}, dense(Rig::CallSlot::Temporaries)},
                                 {dense(Rig::CallSlot::Temporaries), dense(Rig::CallSlot::Outputs)}}) {
    KernelBuilder k(rig, "copy", {{kCallCount}});
    k.store(k.load(from), to);
    k.add();
  }
}

TEST_P(BackendTest, CallsOverlapOnAllLanes) {
  Rig rig({{2, 1, {0, 1}}});
  addRunningTotal(rig, rig.buffer("state", I64, kCallCount, integers(0, 0)));
  Session session = open(rig);
  exec::Backend& backend = *session.backend;
  for (int32_t device : {0, 1}) backend.write(device, 0, rig.firstBytes(device));

  constexpr int64_t kCalls = 8;
  for (int64_t call = 1; call < kCalls + exec::kLanes; ++call) {
    int lane = static_cast<int>(call % exec::kLanes);
    for (int32_t device = 0; call <= kCalls && device < 2; ++device) {
      for (int64_t i = 0; i < kCallCount; ++i) {
        encode(backend.inputs(device, lane).data(), Place{0, I64} + i, {.integer = call * (i + device)});
      }
    }
    if (call <= kCalls) backend.submit(*session.executable, lane, false);
    const int64_t oldest = call + 1 - exec::kLanes;
    if (oldest < 1) continue;
    lane = static_cast<int>(oldest % exec::kLanes);
    EXPECT_TRUE(backend.wait(lane).empty());
    for (int32_t device : {0, 1}) {
      for (int64_t i = 0; i < kCallCount; ++i) {
        ASSERT_EQ(decode(backend.outputs(device, lane).data(), Place{0, I64} + i).integer,
                  3 * (i + device) * oldest * (oldest + 1) / 2)
            << "call " << oldest << ", device " << device << ", element " << i;
      }
    }
  }
  EXPECT_GE(backend.measuredPeakBytes(), 3 * Rig::kCallBytes);
}

TEST_P(BackendTest, TimingsFollowTheStream) {
  Rig rig;
  addRunningTotal(rig, rig.buffer("state", I64, kCallCount));
  Session session = open(rig);
  session.backend->submit(*session.executable, 0, true);
  std::vector<exec::Timing> timings = session.backend->wait(0);
  ASSERT_EQ(timings.size(), 3U);
  std::ranges::sort(timings, {}, &exec::Timing::command);
  for (exec::Timing earlier{-1}; const exec::Timing& timing : timings) {
    EXPECT_EQ(timing.command, earlier.command + 1);
    EXPECT_GE(timing.start, earlier.end);
    EXPECT_GT(timing.end, timing.start);
    earlier = timing;
  }
}

TEST_P(BackendTest, OnlyTheStressModePoisonsTemporaries) {
  Rig rig;
  KernelBuilder k(rig, "read of nothing", {{1}});
  k.store(k.load({Rig::callAddress(Rig::CallSlot::Temporaries, F32), {Extent::One}}),
          {Rig::callAddress(Rig::CallSlot::Outputs, F32), {Extent::One}});
  k.add();
  Session session = open(rig);
  session.backend->write(0, rig.plan.classes[0].addresses[2][0], std::vector<std::byte>(4));
  session.backend->submit(*session.executable, 0, false);
  session.backend->wait(0);
  EXPECT_EQ(std::isnan(decode(session.backend->outputs(0, 0).data(), {0, F32}).real), GetParam() == Target::Stress);
}

/// Only the pages that the rows touch take up the CPU's memory.
TEST_P(BackendTest, OffsetsPass32Bits) {
  constexpr int64_t kStride = (int64_t{1} << 31) + 8;
  Rig rig;
  plan::Address source = rig.buffer("source", BF16, 16, uniform());
  plan::Address target = rig.buffer("target", BF16, 16);
  plan::View far{Rig::callAddress(Rig::CallSlot::Temporaries, BF16), {rig.constant(kStride), Extent::One}};
  for (bool back : {false, true}) {
    KernelBuilder k(rig, "far copy", {{2, 8}});
    plan::View near{back ? target : source, {rig.constant(8), Extent::One}};
    k.store(k.load(back ? far : near), back ? near : far);
    k.add();
  }
  if (GetParam() == Target::Stress) GTEST_SKIP() << "poisoning would touch 4 GiB";
  rig.finish();
  rig.plan.entries[0].schedules[0].arenaBytes += 2 * kStride;
  rig.plan.slots[far.address.slot].bytes += 2 * kStride;
  Session session = open(rig);
  std::vector<std::byte> image = rig.firstBytes(0);
  session.backend->write(0, 0, image);
  session.backend->submit(*session.executable, 0, false);
  session.backend->wait(0);
  std::array<std::byte, 16> row{};
  for (int64_t offset : {target.base + 16, rig.plan.classes[0].addresses[far.address.slot][0] + 2 * kStride}) {
    session.backend->read(0, offset, row);
    EXPECT_EQ(std::memcmp(row.data(), &image[source.base + 16], row.size()), 0) << "at byte " << offset;
  }
}

}  // namespace
}  // namespace plait::testing
