# Keeps, of `sources`, the kernel sets of the target's architecture, each with its own flags.
# src/kernels/dispatch.c asks the CPU before it hands one out.
list(FILTER sources EXCLUDE REGEX "/src/kernels/(x86|arm64|cortex_m)/")

macro(kernel_set file)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/src/kernels/${file})
  set_source_files_properties(src/kernels/${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_compile_definitions(G8_HAS_KERNEL_SETS)
  kernel_set(x86/cpu.c)
  kernel_set(x86/avx2.c -mavx2)
endif()
