foreach(part html css js)
  file(READ page.${part} page_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.${part})
endforeach()
configure_file(page.cpp.in page.cpp @ONLY)

plait_library(plait_report
  SOURCES dot.cpp findings.cpp html.cpp memory.cpp timeline.cpp traffic.cpp ${CMAKE_CURRENT_BINARY_DIR}/page.cpp
  DEPENDS plait_simulator plait_json)
