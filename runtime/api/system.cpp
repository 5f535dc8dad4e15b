#include "plait/system.h"

#include "runtime/cpu/backend.h"
#include "runtime/exec/module_loader.h"

namespace plait {

std::string_view version() { return PLAIT_VERSION; }

std::vector<ComponentStatus> probeComponents() {
  const auto status = [](const char* name, ComponentStatus probe) {
    probe.name = name;
    return probe;
  };
  const auto moduleStatus = [&](const char* name) {
    exec::LoadedModule loaded = exec::loadModule(name);
    if (loaded.module != nullptr) {
      for (const std::string& line : loaded.module->libraries()) loaded.probe.details.push_back(line);
    }
    return status(name, loaded.probe);
  };
  return {status("cpu", cpu::probe()), moduleStatus("cuda"), moduleStatus("mpi")};
}

}  // namespace plait
