cmake_minimum_required(VERSION 3.26)
file(STRINGS include/gate8.h version_line REGEX "define G8_VERSION")
string(REGEX MATCH "[0-9.]+\\.[0-9]+" version "${version_line}")
project(gate8 VERSION ${version} LANGUAGES C)

if(MSVC)
  message(FATAL_ERROR "gate8 is written in C11 with GNU extensions, which MSVC and clang-cl's "
                      "command line lack. Build it with MinGW-w64 gcc: install MSYS2's "
                      "mingw-w64-ucrt-x86_64-gcc, and set CC=gcc and CMAKE_GENERATOR=Ninja. "
                      "A program built by MSVC can use the DLL that results.")
endif()

option(GATE8_PYTHON "Build the Python extension" OFF)
option(GATE8_TESTS "Build the C tests" OFF)
option(GATE8_VECTOR_KERNELS "Build the vector kernel sets, which need gcc 12 or clang 14" ON)
option(GATE8_WERROR "Treat warnings as errors" OFF)
set(GATE8_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wvla
                    -ffp-contract=off $<$<BOOL:${GATE8_WERROR}>:-Werror>)
add_compile_definitions(G8_CONTRACTION_IS_OFF)
if(GATE8_SANITIZE)
  add_compile_options(-fsanitize=${GATE8_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_compile_definitions(G8_QUICK_BUILD)
  add_link_options(-fsanitize=${GATE8_SANITIZE})
endif()

# Everything under src/, compiled once, for the libraries, the extension and the tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
include(cmake/kernels.cmake)
if(GATE8_FOR_WASM)
  include(cmake/wasm.cmake)
  return()
endif()
find_package(Threads REQUIRED)
add_library(gate8_objects OBJECT ${sources})
target_include_directories(gate8_objects PUBLIC include src)
target_link_libraries(gate8_objects PUBLIC Threads::Threads)

# Gradients need no fixed order, so the compiler may vectorise their plain loops.
set_source_files_properties(src/train/backward.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

include(cmake/library.cmake)

if(GATE8_PYTHON)
  file(GLOB binding_sources CONFIGURE_DEPENDS python/binding/*.c)
  if(SKBUILD AND NOT SKBUILD_SABI_COMPONENT) # free-threaded Python has no stable ABI
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
    Python_add_library(_core MODULE WITH_SOABI ${binding_sources})
  else()
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
    Python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${binding_sources})
  endif()
  target_link_options(_core PRIVATE $<$<BOOL:${MINGW}>:-static>)
  target_link_libraries(_core PRIVATE gate8_objects)
  include(cmake/firmware.cmake)
  install(TARGETS _core DESTINATION gate8 COMPONENT python)
endif()

if(GATE8_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
