# The static and shared libraries, gate8-run, and what installs them.
if(SKBUILD)
  # In a wheel the package's folder is the prefix; gate8/c_library.py finds it.
  set(prefix gate8/)
  set(CMAKE_INSTALL_LIBDIR lib)
  set(CMAKE_INSTALL_INCLUDEDIR include)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(component python)
else()
  set(prefix "")
  include(GNUInstallDirs)
  set(component library)
endif()

# Quantizing, training, C export and the passes that run before saving are reached from Python alone.
set(python_only quantize|train|firmware|graph/simplify|graph/stream)
add_library(gate8_static STATIC "$<FILTER:$<TARGET_OBJECTS:gate8_objects>,EXCLUDE,/src/(${python_only})/>")

# The folders that define the functions of gate8.h are compiled again, to export those. The static
# library exports nothing, so a plug-in that links it cannot meet another plug-in's gate8.
set(public base|runtime|format)
set(public_sources ${sources})
list(FILTER public_sources INCLUDE REGEX "/src/(${public})/[^/]*$")
add_library(gate8_shared SHARED ${public_sources}
            "$<FILTER:$<TARGET_OBJECTS:gate8_objects>,EXCLUDE,/src/(${python_only}|${public})/>")
target_compile_definitions(gate8_shared PRIVATE G8_BUILD_SHARED)
target_include_directories(gate8_shared PRIVATE include src)

foreach(kind static shared)
  add_library(gate8::${kind} ALIAS gate8_${kind})
  set_target_properties(gate8_${kind} PROPERTIES OUTPUT_NAME gate8 EXPORT_NAME ${kind}
                                                 LINKER_LANGUAGE C)
  target_include_directories(
    gate8_${kind} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                            $<INSTALL_INTERFACE:${prefix}${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(gate8_${kind} PRIVATE Threads::Threads)
endforeach()
add_library(gate8::gate8 ALIAS gate8_static)
if(NOT SKBUILD) # a wheel holds no symbolic links
  set_target_properties(gate8_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                                SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux) # calls stay inside, whatever other gate8 a process holds
  target_link_options(gate8_shared PRIVATE LINKER:-Bsymbolic-functions)
endif()
if(APPLE)
  target_link_options(gate8_shared PRIVATE LINKER:-dead_strip)
else()
  target_link_options(gate8_shared PRIVATE LINKER:--gc-sections)
endif()

file(GLOB tool_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/*.c)
add_executable(gate8-run ${tool_sources})
target_include_directories(gate8-run PRIVATE src)
target_link_libraries(gate8-run PRIVATE gate8::static)
if(MINGW)
  target_link_options(gate8-run PRIVATE -static)
  target_link_options(gate8_shared PRIVATE -static)
endif()

add_executable(gate8-stream-example EXCLUDE_FROM_ALL examples/stream.c)
target_link_libraries(gate8-stream-example PRIVATE gate8::static)

set(libraries ${prefix}${CMAKE_INSTALL_LIBDIR})
install(TARGETS gate8_static gate8_shared EXPORT gate8
        ARCHIVE DESTINATION ${libraries} COMPONENT ${component}
        LIBRARY DESTINATION ${libraries} COMPONENT ${component}
        RUNTIME DESTINATION ${prefix}bin COMPONENT ${component})
install(TARGETS gate8-run DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT ${component})
install(FILES include/gate8.h DESTINATION ${prefix}${CMAKE_INSTALL_INCLUDEDIR}
        COMPONENT ${component})

# Both descriptions find the files relative to themselves, so an installation can be moved.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(gate8-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gate8 NAMESPACE gate8:: FILE gate8-targets.cmake
        DESTINATION ${libraries}/cmake/gate8 COMPONENT ${component})
install(FILES cmake/gate8-config.cmake ${PROJECT_BINARY_DIR}/gate8-config-version.cmake
        DESTINATION ${libraries}/cmake/gate8 COMPONENT ${component})

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE full_libraries)
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE full_headers)
file(RELATIVE_PATH headers_from_libraries ${full_libraries} ${full_headers})
configure_file(cmake/gate8.pc.in gate8.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gate8.pc DESTINATION ${libraries}/pkgconfig
        COMPONENT ${component})
