plait_library(plait_io
  SOURCES safetensors.cpp stored_tensor.cpp
  DEPENDS plait_support nlohmann_json::nlohmann_json)

plait_library(plait_data_formats
  SOURCES csv_layout.cpp csv_number.cpp csv_reader.cpp csv_table.cpp encoding.cpp npy.cpp token_stream.cpp zip.cpp
  DEPENDS plait_io ZLIB::ZLIB)
