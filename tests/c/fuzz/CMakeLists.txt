# The fuzzer, in a clang build whose GATE8_SANITIZE holds fuzzer-no-link. scripts/fuzz runs it.
add_library(fuzzing OBJECT fuzz_model.c mutate.c replay.c)
target_link_libraries(fuzzing PUBLIC gate8_objects)
if(GATE8_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fuzz_model)
  target_link_libraries(fuzz_model PRIVATE fuzzing gate8_objects)
  # An arena calls the allocator seldom, so the fuzzer also stands between it and its users.
  target_link_options(fuzz_model PRIVATE -fsanitize=fuzzer
                      LINKER:--wrap=g8_arena_take,--wrap=g8_arena_copy,--wrap=g8_arena_text)
endif()
