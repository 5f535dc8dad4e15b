// Packs buffers into slots. Buffers share a slot if the same fragments and transfers use them, so that an arena deals
// with a few slots for each micro-batch, whatever the number of tensors.
#include <map>

#include "codegen/memory/arenas.h"
#include "codegen/memory/packing.h"
#include "codegen/passes.h"
#include "passes/module_pass.h"
#include "runtime/plan/address.h"
#include "support/rounding.h"

namespace plait::codegen {

#define GEN_PASS_DEF_ALLOCATEPASS
#include "codegen/passes.h.inc"

namespace {

/// The globals of each group, one after another.
struct StateLayout {
  explicit StateLayout(const ir::Declarations& declarations) : bytes(declarations.groups.size()) {
    for (GlobalOp global : declarations.strategy->getBlock()->getOps<GlobalOp>()) {
      int64_t& end = bytes.at(global.getGroup());
      global.setOffset(offsets[global.getSymNameAttr()] = end);
      end += roundUp(static_cast<int64_t>(global.getBytes()), plan::kAlignment);
    }
  }
  std::vector<int64_t> bytes;  ///< By group.
  llvm::DenseMap<mlir::StringAttr, int64_t> offsets;
};

class SlotPacker {
 public:
  SlotPacker(ir::EntryOp entry, uint32_t microbatches)
      : entry_(entry),
        units_(ir::unitsOf(entry)),
        microbatches_(microbatches),
        builder_(mlir::OpBuilder::atBlockBegin(entry.getBody())) {}

  void run(const StateLayout& states) && {
    placeStates(states);
    findUsages();
    std::map<Key, Content> contents;
    for (BufferOp buffer : entry_.getOps<BufferOp>())
      if (buffer.getKind() != BufferKind::State) add(buffer, contents);
    for (auto& [key, content] : contents) {
      const SlotOp slot = addSlot(key.kind, pack(content.allocations), key.group, key.perMicrobatch);
      for (auto [buffer, allocation] : llvm::zip(content.buffers, content.allocations))
        settle(buffer, slot, allocation.offset);
    }
  }

 private:
  struct User {
    bool isTransfer = false;
    int32_t unit = 0;

    auto operator<=>(const User&) const = default;
  };
  struct Usage {
    Lifetime life;            ///< In launches, were each fragment to run once.
    std::vector<User> users;  ///< In the order of their first actions.
  };
  /// What the buffers of a slot have in common.
  struct Key {
    BufferKind kind;
    uint32_t group;
    bool perMicrobatch;
    bool kept;
    std::vector<User> users;

    auto operator<=>(const Key&) const = default;
  };
  struct Content {
    std::vector<BufferOp> buffers;
    std::vector<Allocation> allocations;
  };

  SlotOp addSlot(BufferKind kind, int64_t bytes, uint32_t group, bool perMicrobatch) {
    return SlotOp::create(builder_, entry_.getLoc(), builder_.getType<SlotType>(), kind, bytes, group, perMicrobatch);
  }

  static void settle(BufferOp buffer, SlotOp slot, int64_t offset) {
    buffer.getSlotMutable().assign(slot);
    buffer.setOffset(offset);
  }

  void placeStates(const StateLayout& states) {
    std::vector<SlotOp> slots;
    for (auto [group, bytes] : llvm::enumerate(states.bytes))
      slots.push_back(addSlot(BufferKind::State, bytes, group, false));
    for (BufferOp buffer : entry_.getOps<BufferOp>())
      if (const mlir::FlatSymbolRefAttr global = buffer.getGlobalAttr())
        settle(buffer, slots[buffer.getGroup()], states.offsets.at(global.getAttr()));
  }

  Lifetime& use(mlir::Value buffer, User user) {
    Usage& usage = usages_[buffer];
    if (usage.users.empty() || usage.users.back() != user) usage.users.push_back(user);
    return usage.life;
  }

  void findUsages() {
    std::vector<bool> seen(units_.size());
    int64_t time = -1;
    for (const ir::Action& action : entry_.getActionsAttr().getActions()) {
      if (seen[action.unit]) continue;
      seen[action.unit] = true;
      auto fragment = llvm::dyn_cast<FragmentOp>(units_[action.unit]);
      const User user{!fragment, action.unit};
      if (!fragment) {
        for (const mlir::Value buffer : units_[action.unit]->getOperands()) use(buffer, user);
        continue;
      }
      std::optional<Stream> chained;  // The stream whose next launch may run together with its last.
      for (const int64_t start = time + 1; mlir::Operation& op : *fragment.getBody()) {
        auto done = llvm::dyn_cast<DoneOp>(op);
        LaunchOp launch = done ? launchOf(done.getToken()) : llvm::cast<LaunchOp>(op);
        if (!done && !chained) ++time;
        if (!done && (!chained || launch.getStream() == chained)) {
          const auto call = llvm::dyn_cast<CallAttr>(launch.getWork());
          const bool announces =
              call && (call.getSettings().contains("epilogue") || call.getSettings().contains("addend"));
          chained = announces ? launch.getStream() : std::nullopt;
        }
        // Work on the side stream often needs nothing of the launch before it, and so starts beside that one.
        const bool early = !done && launch.getStream() == Stream::Side && time > start;
        for (const mlir::Value buffer : launch.getBuffers()) use(buffer, user).include(early ? time - 1 : time);
      }
    }
  }

  void add(BufferOp buffer, std::map<Key, Content>& contents) {
    Usage& usage = usages_[buffer];
    const bool scratch = buffer.getKind() == BufferKind::Scratch;
    const bool reusable = scratch && std::ranges::none_of(usage.users, &User::isTransfer);
    // Without micro-batches each launch runs once, so all of a group's fragments can be packed as one.
    const bool oneRun = reusable && microbatches_ == 1;
    const bool local =
        reusable && usage.users.size() == 1 &&
        buffer.getPerMicrobatch() == llvm::cast<FragmentOp>(units_[usage.users.front().unit]).getRepeated();
    if (buffer.getKept()) usage.life.include(Lifetime::kEnd);
    if (oneRun || !scratch) usage.users.clear();
    Content& content = contents[{buffer.getKind(), buffer.getGroup(), buffer.getPerMicrobatch() && !oneRun,
                                 buffer.getKept() && !oneRun, std::move(usage.users)}];
    content.buffers.push_back(buffer);
    content.allocations.push_back(
        {static_cast<int64_t>(buffer.getBytes()), oneRun || local ? usage.life : Lifetime::always()});
  }

  ir::EntryOp entry_;
  std::vector<mlir::Operation*> units_;
  uint32_t microbatches_;
  mlir::OpBuilder builder_;
  llvm::DenseMap<mlir::Value, Usage> usages_;  ///< By buffer.
};

class AllocatePass
    : public passes::ModulePass<impl::AllocatePassBase<AllocatePass>, ir::Form::Streamed, ir::Form::Allocated> {
  void rewrite(ir::Declarations& declarations) override {
    const StateLayout states(declarations);
    for (ir::EntryOp entry : declarations.entries) {
      SlotPacker(entry, declarations.strategy.getMicrobatches()).run(states);
      addArenas(declarations, entry);
    }
  }
};

}  // namespace
}  // namespace plait::codegen
