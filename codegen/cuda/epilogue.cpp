// Prints a program as the epilogue of a matmul, as runtime/plan/epilogue.h lays down.
#include "runtime/plan/epilogue.h"

#include "codegen/cuda/row_passes.h"
#include "codegen/cuda/sums.h"

namespace plait::codegen::cuda {
namespace {

class EpiloguePrinter {
 public:
  EpiloguePrinter(Printer& printer, const EpilogueInputs& inputs)
      : printer_(printer), out_(printer.out), inputs_(inputs) {
    printer.mapping.kind = Mapping::Kind::Flat;
    printer.mapping.grid = plan::CudaLaunch::Grid::Resident;
    printer.mapping.width = kWidestVector;
    printer.mapping.ragged = printer.facts.columns().multiple % kWidestVector != 0;
    printer.launch.columnsPerBlock = plan::kEpilogueTileColumns / inputs.slices;
    shape_ = printer.rowVector();
    for (int64_t operand = 0; operand < std::ssize(printer.analysis.operands); ++operand) {
      const OperandTraits& traits = printer.analysis.operands[operand];
      if (traits.loaded && inputs.sliceOf[operand] < 0) others_.push_back(operand);
    }
  }

  void print() && {
    printer_.printHeader();
    out_.open("struct Epilogue");
    out_.line("static constexpr int kSlices = {}, kColumnSums = {};", inputs_.slices,
              printer_.analysis.columnSums.size());
    out_.line("using Arguments = ::Arguments;");
    printFetch();
    printApply();
    out_.close(";");
    if (!printer_.analysis.columnSums.empty())
      SumPrinter(printer_, printer_.launch.columnsPerBlock, 0).printFinishKernel();
  }

 private:
  VectorShape shapeOf(int64_t operand) const {
    return printer_.analysis.operands[operand].movesOnColumns ? shape_ : VectorShape{};
  }

  /// Opens a function, and finds the kernel's own position from the product's.
  void openFunction(std::string_view resultAndName, std::string_view moreParameters) {
    out_.open("static DEVICE {}(const Arguments& a, Index row, Index column, Index columns{})", resultAndName,
              moreParameters);
    printer_.printOperands(/*limited=*/false);  // A grouped matmul stops there by itself.
    printer_.printPositions("row");
    out_.line("const Index c = {};", printer_.program.rank == 1 ? "row * columns + column" : "column");
  }

  void printFetch() {
    out_.open("struct Fetched");
    for (const int64_t operand : others_)
      out_.line("Vector<{}, {}> x{};", printer_.storedType(operand), shapeOf(operand).width, operand);
    out_.close(";");
    openFunction("Fetched fetch", "");
    out_.line("Fetched fetched;");
    for (const int64_t operand : others_)
      out_.line("fetched.x{} = {};", operand, printer_.load(operand, shapeOf(operand)));
    out_.line("return fetched;");
    out_.close();
  }

  void printApply() {
    out_.line("template <class Slices, class Sums>");
    openFunction("void apply", ", const Slices& slices, const Fetched& fetched, Sums& sums");
    for (int slice = 0; slice < inputs_.slices; ++slice) {
      out_.line("const unsigned (&words{0})[4] = slices[{0}].at;", slice);
      out_.line("const Vector<bf16, 8> slice{0} = {{{{words{0}[0], words{0}[1], words{0}[2], words{0}[3]}}}};", slice);
    }
    for (int index = 0; const int32_t store : printer_.analysis.columnSums)
      out_.line("auto& s{} = sums[{}];", store, index++);
    const Fetched fetched = [&](int64_t operand) {
      const int slice = inputs_.sliceOf[operand];
      return slice >= 0 ? fmt::format("slice{}", slice) : fmt::format("fetched.x{}", operand);
    };
    out_.line("constexpr int k = 0;");
    printUniformValues(printer_, fetched);
    printRowValues(printer_, 0, fetched);
    printVectorWork(printer_, planPasses(printer_).front(), shape_, fetched);
    out_.close();
  }

  Printer& printer_;
  SourceWriter& out_;
  const EpilogueInputs& inputs_;
  VectorShape shape_;
  std::vector<int64_t> others_;  ///< The operands that are read from memory.
};

}  // namespace

void printEpilogue(Printer& printer, const EpilogueInputs& inputs) { EpiloguePrinter(printer, inputs).print(); }

}  // namespace plait::codegen::cuda
