// Prints a model as the front end builds it, for plait-opt and the lit tests.
#include "ir/frontend/json/import.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/IR/Verifier.h"

namespace cl = llvm::cl;

namespace {

template <class T>
std::optional<T> ifGiven(const cl::opt<T>& option) {
  return option.getNumOccurrences() > 0 ? std::optional(option.getValue()) : std::nullopt;
}

int translate(int argc, char** argv) {
  cl::opt<std::string> model(cl::Positional, cl::Required, cl::desc("MODEL"));
  cl::opt<std::string> strategy("strategy"), schedule("schedule"), precision("precision", cl::init("f32"));
  cl::opt<int64_t> dp("dp"), cp("cp"), tp("tp"), ep("ep"), pp("pp"), stages("virtual-stages"),
      microbatches("microbatches"), zero("zero"), tpChunks("tp-chunks"), lossChunks("loss-chunks");
  cl::opt<double> bucket("bucket-mb");
  cl::opt<bool> sequence("sequence-parallel"), cheap("recompute-cheap");
  cl::list<std::string> sizes("set"), recompute("recompute", cl::ValueOptional);
  cl::ParseCommandLineOptions(argc, argv, "A model in MLIR; the options are those of `plait compile`\n");

  plait::CompileOptions options{.flags = {ifGiven(dp), ifGiven(tp), ifGiven(pp), ifGiven(stages), ifGiven(microbatches),
                                          ifGiven(schedule), ifGiven(zero), ifGiven(bucket), sequence},
                                .precision = precision};
  options.flags.cp = ifGiven(cp);
  options.flags.recomputeCheap = cheap;
  options.flags.tpChunks = ifGiven(tpChunks);
  options.flags.lossChunks = ifGiven(lossChunks);
  options.flags.ep = ifGiven(ep);
  if (!strategy.empty()) options.strategy = plait::Source::fromFile(strategy);
  if (!recompute.empty()) std::erase(options.flags.recompute.emplace(recompute.begin(), recompute.end()), "");
  for (const llvm::StringRef setting : sizes) {
    const auto [name, value] = setting.split('=');
    if (value.getAsInteger(10, options.sizes.emplace_back(name, 0).second)) {
      throw plait::InputError("error: --set takes NAME=INTEGER");
    }
  }

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  plait::frontend::Imported imported = plait::frontend::importModel(context, plait::Source::fromFile(model), options);
  for (const std::string& warning : imported.warnings) llvm::errs() << warning << "\n";
  if (failed(mlir::verify(*imported.module))) return 1;
  imported.module->print(llvm::outs(), mlir::OpPrintingFlags().assumeVerified());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return translate(argc, argv);
  } catch (const std::exception& error) {
    llvm::errs() << error.what() << "\n";
    return dynamic_cast<const plait::InputError*>(&error) ? 2 : 1;
  }
}
