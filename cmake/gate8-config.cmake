# What find_package(gate8) reads. It gives gate8::static and gate8::shared, and gate8::gate8 for
# the static one.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/gate8-targets.cmake)
if(NOT TARGET gate8::gate8)
  add_library(gate8::gate8 ALIAS gate8::static)
endif()
