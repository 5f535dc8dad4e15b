plait_library(plait_checkpoint
  SOURCES folder.cpp load.cpp manifest.cpp save.cpp
  DEPENDS plait_exec plait_io plait_json ZLIB::ZLIB)
