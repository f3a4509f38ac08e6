# Keeps, of `sources`, the kernel sets of the target's architecture, each with its own flags.
# src/kernels/dispatch.c asks the CPU before it hands one out.
list(FILTER sources EXCLUDE REGEX "/src/kernels/(x86|arm64|simd128|cortex_m)/")

if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # Else gcc copies some of a product's accumulators to and fro in its innermost loop.
  set(vector_flags -fno-tree-coalesce-vars -fira-region=all)
endif()

# The portable kernels are loops for the compiler to vectorise. No float operation changes for that.
if(NOT GATE8_SANITIZE)
  set_source_files_properties(src/kernels/portable/scalar.c PROPERTIES COMPILE_OPTIONS
                              "-ftree-vectorize;$<$<C_COMPILER_ID:GNU>:-fvect-cost-model=cheap>")
endif()

macro(kernel_set file)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/src/kernels/${file})
  set_source_files_properties(src/kernels/${file} PROPERTIES COMPILE_OPTIONS "${ARGN};${vector_flags}")
  set_source_files_properties(src/kernels/dispatch.c PROPERTIES COMPILE_DEFINITIONS G8_HAS_KERNEL_SETS)
endmacro()

# The compiler knows its target. The system may not: Raspberry Pi OS runs a 32-bit compiler under a
# 64-bit kernel.
include(CheckSymbolExists)
block()
  set(CMAKE_REQUIRED_QUIET ON)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_symbol_exists(__x86_64__ "" GATE8_FOR_X86)
  check_symbol_exists(__aarch64__ "" GATE8_FOR_ARM64)
  check_symbol_exists(__ARM_PCS_VFP "" GATE8_FOR_ARM32)
  check_symbol_exists(__wasm__ "" GATE8_FOR_WASM)
endblock()

if(NOT GATE8_VECTOR_KERNELS)
  message(STATUS "Building the portable kernels only")
elseif(GATE8_FOR_X86)
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # There gcc spills vectors with aligned moves to a stack that it does not align.
    list(APPEND vector_flags -Wa,-muse-unaligned-vector-move)
  endif()
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  kernel_set(x86/cpu.c)
  kernel_set(simd128/simd128.c -msse4.1)
  kernel_set(x86/avx2.c -mavx2)
  kernel_set(x86/avxvnni.c -mavx2 -mavxvnni)
  kernel_set(x86/avx512vnni.c ${avx512})
  kernel_set(x86/amx.c ${avx512} -mamx-tile -mamx-int8)
elseif(GATE8_FOR_ARM64)
  kernel_set(arm64/cpu.c)
  kernel_set(arm64/neon.c)
  kernel_set(arm64/neondot.c -march=armv8.2-a+dotprod)
  kernel_set(arm64/i8mm.c -march=armv8.2-a+dotprod+i8mm)
elseif(GATE8_FOR_ARM32 AND CMAKE_C_COMPILER_ID STREQUAL GNU) # see simd128/neon32.h
  kernel_set(simd128/cpu.c)
  kernel_set(simd128/simd128.c -march=armv7-a -mfpu=neon)
elseif(GATE8_FOR_WASM)
  kernel_set(simd128/cpu.c)
  kernel_set(simd128/simd128.c -O2)
endif()
