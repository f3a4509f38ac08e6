# check_kernels needs no cmocka, so that it also cross-builds and runs under QEMU.
set(harness check_kernels.c cases.c fourier_cases.c guarded.c)
add_executable(check_kernels ${harness})
target_link_libraries(check_kernels PRIVATE gate8_objects m)
add_test(NAME check_kernels COMMAND check_kernels)

# The x86 sets that this CPU may lack, compiled against software versions of their instructions.
option(GATE8_EMULATED_KERNELS "Also check the newer x86 kernel sets in software (needs SIMDe)" OFF)
if(GATE8_EMULATED_KERNELS)
  set(kernels ${PROJECT_SOURCE_DIR}/src/kernels)
  add_executable(check_emulated_kernels ${harness} emulated/sets.c ${kernels}/portable/scalar.c
                 ${kernels}/x86/avx2.c ${kernels}/x86/avxvnni.c ${kernels}/x86/avx512vnni.c
                 ${kernels}/x86/amx.c)
  target_include_directories(check_emulated_kernels PRIVATE emulated ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(check_emulated_kernels PRIVATE -O1 -DG8_QUICK_BUILD -mavx2 -Wno-psabi)
  target_link_libraries(check_emulated_kernels PRIVATE m)
  add_test(NAME check_emulated_kernels COMMAND check_emulated_kernels)
endif()
