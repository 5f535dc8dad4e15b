// Runs single passes on IR in text form, such as the files of `plait compile --dump-ir`.
#include "codegen/ir/dialect.h"
#include "compiler/driver/pipeline.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char** argv) {
  try {
    plait::driver::registerPasses();
    mlir::DialectRegistry registry;
    registry.insert<plait::ir::PlaitDialect, plait::codegen::PlanDialect>();
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Plait's passes, one at a time\n", registry));
  } catch (const std::exception& error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return 1;
  }
}
