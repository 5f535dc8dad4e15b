find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(WARNING "No cuDNN 9 (set CUDNN_INCLUDE_DIR and CUDNN_LIBRARY): attention and convolutions will be slow")
  return()
endif()

# NVIDIA publishes cuDNN's C++ headers inside a wheel. They are the same for all platforms, so one file is pinned.
set(CUDNN_FRONTEND_INCLUDE_DIR "" CACHE PATH "The folder of cudnn_frontend.h; by default it is downloaded with pip")
set(headers ${CUDNN_FRONTEND_INCLUDE_DIR})
if(NOT headers)
  set(version 1.18.0)
  set(sha256 382ea063b92cbfd5b442cb75ff8422932d78276aecf139e46713ed1ad3d07af4)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/frontend-${version})
  set(headers ${folder}/include)
  if(NOT EXISTS ${headers}/cudnn_frontend.h)
    message(STATUS "Downloading nvidia-cudnn-frontend ${version}")
    file(WRITE ${folder}/requirements.txt "nvidia-cudnn-frontend==${version} --hash=sha256:${sha256}\n")
    execute_process(
      # While pip builds the wheel, PYTHONPATH hides pip itself.
      COMMAND env -u PYTHONPATH python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all:
              --python-version 3.11 --platform manylinux_2_28_x86_64 --requirement requirements.txt
      WORKING_DIRECTORY ${folder} RESULT_VARIABLE failed ERROR_VARIABLE complaint)
    if(failed)
      message(WARNING "Could not download cuDNN's C++ headers (set CUDNN_FRONTEND_INCLUDE_DIR): attention on GPUs "
                      "will be slow\n${failed} ${complaint}")
      return()
    endif()
    file(GLOB wheel ${folder}/*.whl)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS include/*)
  endif()
endif()

add_library(plait_cudnn MODULE convolution.cpp convolution_engines.cpp fused_attention.cpp)
plait_configure_target(plait_cudnn)
target_include_directories(plait_cudnn SYSTEM PRIVATE ${headers} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(plait_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# It only describes graphs, and optimising the headers would take several times as long as compiling them.
target_compile_options(plait_cudnn PRIVATE -O0)
target_link_libraries(plait_cudnn PRIVATE ${CUDNN_LIBRARY} CUDA::cudart)
target_link_options(plait_cudnn PRIVATE ${PLAIT_NO_UNDEFINED})
add_dependencies(plait_cuda plait_cudnn)
