# Tests of gate8.h, linked as a user's program is. They run on the kept file in tests/files.
if(NOT CMOCKA)
  return()
endif()
foreach(name test_loading test_sessions test_allocation test_sharing)
  add_executable(${name} ${name}.c harness.c ../support/counting_allocator.c)
  target_link_libraries(${name} PRIVATE gate8::static ${CMOCKA} Threads::Threads)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
target_include_directories(test_sharing PRIVATE ${PROJECT_SOURCE_DIR}/src) # it builds a graph
