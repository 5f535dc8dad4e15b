#include "codegen/cuda/rows.h"

#include <algorithm>

#include "support/rounding.h"

namespace plait::codegen::cuda {
namespace {

int64_t cellBytes(const Mapping& mapping) { return roundUp(mapping.threads / kWarp * mapping.cluster * 8, 16); }

/// Each reduction has two sets of cells, which rows take in turn: a fast warp may publish for the next row while a
/// slow one still collects for this one.
std::string cellsOf(const Printer& printer, int32_t node) {
  const std::vector<int32_t>& reductions = printer.analysis.reductions;
  return fmt::format("sharedMemory() + ({} + parity) * {}",
                     2 * (std::ranges::find(reductions, node) - reductions.begin()), cellBytes(printer.mapping));
}

void printReductions(Printer& printer, const Pass& pass) {
  const Mapping& mapping = printer.mapping;
  SourceWriter& out = printer.out;
  const auto operation = [&](int32_t node) { return reductionOf(printer.program.nodes[node]); };
  if (pass.reductions.empty()) return;
  if (mapping.lanes <= kWarp) {
    for (const int32_t node : pass.reductions) {
      out.line("r{0} = overLanes<{1}, {2}>(r{0});", node, operation(node), mapping.lanes);
    }
    return;
  }
  for (const int32_t node : pass.reductions) {
    out.line("publish<{}, {}, kCluster>({}, r{});", operation(node), mapping.threads, cellsOf(printer, node), node);
  }
  out.line("kCluster > 1 ? syncCluster() : syncBlock();");
  for (const int32_t node : pass.reductions) {
    out.line("r{0} = collect<{1}, {2} * kCluster, {3}>({4}, threadIdx.x / {5} * {2});", node, operation(node),
             mapping.lanes / kWarp, printer.valueType(node), cellsOf(printer, node), mapping.lanes);
  }
}

void printRowStores(Printer& printer, int32_t pass) {
  for (size_t index = 0; index < printer.program.stores.size(); ++index) {
    const plan::Store& store = printer.program.stores[index];
    if (!isPerRow(store) || printer.analysis.nodes[store.node].pass != pass) continue;
    if (store.mode == plan::Store::Mode::Row) {
      printer.out.line("if (inside && leads) put({}, v{}, {});", printer.rowAddress(store.operand), store.node,
                       Printer::adds(store));
    } else {
      printer.out.line("if (inside && leads) s{0} = Sum::apply(s{0}, {1}(v{2}));", index, printer.valueType(store.node),
                       store.node);
    }
  }
}

}  // namespace

int64_t exchangeBytes(const Printer& printer) {
  return printer.mapping.lanes > kWarp ? 2 * std::ssize(printer.analysis.reductions) * cellBytes(printer.mapping) : 0;
}

void printRowCount(Printer& printer, int64_t rowsPerTeam) {
  printer.launch.tile.assign(printer.program.rank, 1);
  printer.launch.tile.back() = 0;
  printer.launch.unitsPerTeam = rowsPerTeam;
  printer.out.line("const Index rows = {};", printer.rowCount());
}

void printRowPositions(Printer& printer, const std::string& order) {
  printer.out.line("const bool inside = {} < rows;", order);
  printer.printPositions(fmt::format("inside ? {}({}) : 0", printer.mapping.backwards ? "rows - 1 - " : "", order));
}

void printPasses(Printer& printer, std::span<const Pass> passes, const Fetched& fetched,
                 const std::function<void(const Pass&)>& printPass) {
  for (int32_t index = 0; index < std::ssize(passes); ++index) {
    const Pass& pass = passes[index];
    printRowValues(printer, index, fetched);
    for (const int32_t node : pass.reductions) {
      printer.out.line("{0} r{1} = {2}::identity<{0}>();", printer.valueType(node), node,
                       reductionOf(printer.program.nodes[node]));
    }
    if (!pass.empty()) printPass(pass);
    printReductions(printer, pass);
  }
  // A cluster's barrier would wait for these stores, and loads cannot move above them.
  for (int32_t index = 0; index < std::ssize(passes); ++index) printRowStores(printer, index);
}

}  // namespace plait::codegen::cuda
