# The fuzzer, in a clang build whose GATE8_SANITIZE holds fuzzer-no-link. scripts/fuzz runs it.
add_library(fuzzing OBJECT fuzz_model.c mutate.c replay.c)
target_link_libraries(fuzzing PUBLIC gate8_objects)
if(GATE8_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fuzz_model)
  target_link_libraries(fuzz_model PRIVATE fuzzing gate8_objects)
  # An arena calls the allocator seldom, so the fuzzer also stands between it and its users.
  target_link_options(fuzz_model PRIVATE -fsanitize=fuzzer
                      LINKER:--wrap=g8_arena_take,--wrap=g8_arena_copy,--wrap=g8_arena_text)

  # The mutator knows the edge values, so tracing comparisons would only cost time.
  target_compile_options(gate8_objects PUBLIC -fno-sanitize-coverage=trace-cmp)

  # Fully instrumented, each kernel set takes most of a minute to compile. They share their bodies,
  # so the portable one is enough for UBSan, and their branches would teach the fuzzer little.
  file(GLOB_RECURSE sets ${PROJECT_SOURCE_DIR}/src/kernels/*.c)
  list(APPEND sets ${PROJECT_SOURCE_DIR}/src/firmware/kernel_usage.c) # holds the firmware's set
  foreach(source ${sets})
    set(options -O1 -fno-sanitize=fuzzer-no-link -mllvm -asan-instrumentation-with-call-threshold=0)
    if(NOT source MATCHES "/portable/")
      list(APPEND options -fno-sanitize=undefined)
    endif()
    set_property(SOURCE ${source} TARGET_DIRECTORY gate8_objects APPEND
                 PROPERTY COMPILE_OPTIONS ${options})
  endforeach()
endif()
