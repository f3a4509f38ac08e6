# Puts the text of the sources that exported C is made of into the extension, so that an export
# always matches the code that planned it. This file is also the script that writes the table.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} include/*.h
       src/base/*.h src/kernels/*.h src/ops/*.h src/*_run.[ch] src/firmware/float_check.h)
  list(FILTER embedded EXCLUDE REGEX "^src/kernels/(x86|arm64|simd128)/")
  list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_paths)
  add_custom_command(
    OUTPUT firmware_sources.c
    COMMAND ${CMAKE_COMMAND} "-Dfiles=${embedded}" -Dout=${PROJECT_BINARY_DIR}/firmware_sources.c -P
            ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${embedded_paths} ${CMAKE_CURRENT_LIST_FILE}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Embedding the sources of exported C"
    VERBATIM)
  target_sources(_core PRIVATE ${PROJECT_BINARY_DIR}/firmware_sources.c)
  return()
endif()

set(table "#include \"firmware/export.h\"\n\nconst g8_source g8_firmware_sources[] = {\n")
foreach(file IN LISTS files)
  file(READ ${file} text)
  string(REPLACE "\r" "" text "${text}")
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "?" "\\?" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(REGEX REPLACE "^(src|include)/" "" path ${file})
  string(APPEND table "{\"${path}\",\n\"${text}\"},\n")
endforeach()
file(WRITE ${out} "${table}{NULL, NULL}};\n")
