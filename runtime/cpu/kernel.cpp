// Cuts a kernel into blocks for the pool, and joins their partial sums in a fixed order.
#include <algorithm>
#include <cstring>

#include "runtime/cpu/operations.h"
#include "runtime/cpu/tile_machine.h"
#include "runtime/cpu/tile_ops.h"
#include "support/rounding.h"

namespace plait::cpu {
namespace {

using plan::ValueKind;
using Mode = plan::Store::Mode;

/// A few registers of this many points fit the first-level cache.
constexpr int64_t kTilePoints = 1024;
/// Up to here, keeping a whole row in the second-level cache beats computing its values again in each pass.
constexpr int64_t kLongestWholeRow = 8192;
constexpr int64_t kBlockPoints = 32 * kTilePoints;
/// Each block of rows has its own column sums, so there are few of them, and not too thin.
constexpr int64_t kMaxSummedBlocks = 64;
constexpr int64_t kMinSummedRows = 16;

int64_t mergedRowStride(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  int64_t rowStride = 0;
  int64_t inner = 1;
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; inner *= shape[axis--]) {
    if (shape[axis] < 2) continue;
    if (inner == 1) rowStride = strides[axis];
    if (strides[axis] != rowStride * inner) return -1;
  }
  return rowStride;
}

Domain resolve(const plan::KernelPart& part, const CallContext& context, bool reducesRows, int32_t rowLimit) {
  auto evaluate = [&](const std::vector<plan::Extent>& extents) {
    std::vector<int64_t> values(extents.size());
    std::ranges::transform(extents, values.begin(), [&](plan::Extent extent) { return context[extent]; });
    return values;
  };
  Domain domain{.shape = evaluate(part.shape), .parameters = evaluate(part.parameters)};
  if (int64_t& rows = domain.shape[0]; rowLimit >= 0 && rows > 0)
    rows = std::clamp<int64_t>(*context[part.operands[rowLimit].address].as<int64_t>(), 0, rows);
  for (const plan::View& view : part.operands) {
    Domain::Operand& operand = domain.operands.emplace_back(context[view.address], evaluate(view.strides));
    operand.rowStride = mergedRowStride(domain.shape, operand.strides);
  }
  for (size_t axis = 0; axis + 1 < domain.shape.size(); ++axis) domain.rows *= domain.shape[axis];
  domain.columns = domain.shape.back();
  bool whole = domain.columns <= (reducesRows ? kLongestWholeRow : kTilePoints);
  domain.tileColumns = whole ? std::max<int64_t>(domain.columns, 1) : kTilePoints;
  domain.tileRows = std::max<int64_t>(std::min({kTilePoints / domain.tileColumns, kTileRows, domain.rows}), 1);
  return domain;
}

class KernelRun {
 public:
  KernelRun(const plan::Kernel& kernel, const CallContext& context)
      : context_(context), program_(context.programs[kernel.program]), stores_(program_.source->stores) {
    columnSums_ = std::ranges::count(stores_, Mode::ColumnSum, &plan::Store::mode);
    bool reducesRows = program_.wholeRows.passes.size() > 1;
    domains_.reserve(kernel.parts.size());
    for (const plan::KernelPart& part : kernel.parts)
      cut(domains_.emplace_back(resolve(part, context, reducesRows, program_.source->rowLimit)), reducesRows);
  }

  void run() {
    if (domains_.empty()) return;
    // Row 0 of each store's table stays, even without rows, to hold the total.
    int64_t tableSize = std::max<int64_t>(rowBlocks_, 1) * domains_[0].columns;
    Temporary<int64_t> tables(context_.worker.scratch(), columnSums_ * tableSize);
    std::vector<std::byte*> tableOf(stores_.size());
    for (size_t i = 0, next = 0; i < stores_.size(); ++i) {
      if (stores_[i].mode != Mode::ColumnSum || tableSize == 0) continue;
      tableOf[i] = reinterpret_cast<std::byte*>(&tables[static_cast<int64_t>(next++) * tableSize]);
      std::memset(tableOf[i], 0, tableSize * kColumnSumBytes);
    }

    std::vector<PartialSum> sums(tasks_.size() * stores_.size());
    int64_t cost = ceilDiv(points_, std::max<int64_t>(std::ssize(tasks_), 1));
    context_.worker.forEach(std::ssize(tasks_), cost, [&](int64_t index, Scratch& scratch) {
      const Task& task = tasks_[index];
      std::span<PartialSum> own(sums.data() + index * stores_.size(), stores_.size());
      for (size_t i = 0; i < own.size(); ++i) {
        if (tableOf[i] == nullptr) continue;
        own[i].columns = tableOf[i] + (task.rowBlock * task.domain->columns + task.block.column) * kColumnSumBytes;
      }
      evaluateBlock(program_, *task.domain, task.block, context_.frame.microbatch() > 0, own, scratch);
    });

    for (size_t i = 0; i < stores_.size(); ++i) {
      if (tableOf[i] != nullptr && kindOf(i) == ValueKind::Float) storeColumnSums<double, float>(i, tableOf[i]);
      if (tableOf[i] != nullptr && kindOf(i) == ValueKind::Int) storeColumnSums<uint64_t, uint64_t>(i, tableOf[i]);
      if (stores_[i].mode == Mode::TotalSum || stores_[i].mode == Mode::RowTotal) storeTotal(i, sums);
    }
  }

 private:
  struct Task {
    const Domain* domain;
    Block block;
    int64_t rowBlock;
  };

  ValueKind kindOf(size_t store) const { return program_.source->nodes[stores_[store].node].kind; }

  void cut(const Domain& domain, bool reducesRows) {
    int64_t widest = columnSums_ > 0 ? kBlockPoints / kMinSummedRows : kBlockPoints;
    int64_t columns = std::max<int64_t>(reducesRows ? domain.columns : std::min(domain.columns, widest), 1);
    int64_t rows = ceilDiv(kBlockPoints, columns);
    if (columnSums_ > 0) rows = std::max({rows, kMinSummedRows, ceilDiv(domain.rows, kMaxSummedBlocks)});
    rows = roundUp(rows, domain.tileRows);
    rowBlocks_ = ceilDiv(domain.rows, rows);
    points_ += domain.rows * domain.columns;
    for (int64_t row = 0; row < domain.rows; row += rows) {
      for (int64_t column = 0; column == 0 || column < domain.columns; column += columns) {
        Block block{row, std::min(rows, domain.rows - row), column, std::min(columns, domain.columns - column)};
        tasks_.push_back({&domain, block, row / rows});
      }
    }
  }

  void storeSums(size_t index, int64_t count, const void* sums) const {
    const Domain::Operand& target = domains_[0].operands[stores_[index].operand];
    store({target.start, 1, count, 0, target.strides.back()}, sums,
          stores_[index].accumulate && context_.frame.microbatch() > 0);
  }

  template <typename Sum, typename Result>
  void storeColumnSums(size_t index, const std::byte* table) const {
    const int64_t columns = domains_[0].columns;
    const auto* blocks = reinterpret_cast<const Sum*>(table);
    std::vector<Sum> sums(blocks, blocks + columns);
    for (int64_t block = 1; block < rowBlocks_; ++block)
      std::transform(sums.begin(), sums.end(), blocks + block * columns, sums.begin(), std::plus());
    storeSums(index, columns, std::vector<Result>(sums.begin(), sums.end()).data());
  }

  void storeTotal(size_t index, const std::vector<PartialSum>& sums) const {
    PartialSum total;
    for (size_t i = index; i < sums.size(); i += stores_.size()) {
      total.real += sums[i].real;
      total.integer += sums[i].integer;
    }
    auto real = static_cast<float>(total.real);
    storeSums(index, 1, kindOf(index) == ValueKind::Float ? static_cast<void*>(&real) : &total.integer);
  }

  const CallContext& context_;
  const CompiledProgram& program_;
  const std::vector<plan::Store>& stores_;
  int64_t columnSums_ = 0;
  int64_t rowBlocks_ = 0;  ///< Of the last part; a kernel with column sums has only one.
  int64_t points_ = 0;
  std::vector<Domain> domains_;
  std::vector<Task> tasks_;
};

}  // namespace

void run(const plan::Kernel& kernel, const CallContext& context) { KernelRun(kernel, context).run(); }

}  // namespace plait::cpu
