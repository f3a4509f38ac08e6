# The runtime as one WebAssembly file. scripts/package_wasm.py puts it into the JavaScript module.
list(FILTER sources EXCLUDE REGEX "/src/(quantize|train|firmware)/|/(thread_pool|scalar).c$")
add_executable(gate8.wasm ${sources} wasm/layouts.c)
target_include_directories(gate8.wasm PRIVATE include src)
# The vector kernels always run here, so they also stand in for the portable ones.
target_compile_definitions(gate8.wasm PRIVATE g8_scalar_kernels=g8_simd128_kernels)
set_target_properties(gate8.wasm PROPERTIES POSITION_INDEPENDENT_CODE OFF)

# What runs in each call is built for speed, and what loads and plans for size.
set(cold ${sources})
list(FILTER cold EXCLUDE REGEX "_run.c$|/simd128/|/runtime/(bound_plan|executor|session).c$")
set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS -Oz)
# The kernels ask for unrolling where it pays. Elsewhere it only makes the download larger.
set(run_halves ${sources})
list(FILTER run_halves INCLUDE REGEX "_run.c$")
set_source_files_properties(${run_halves} PROPERTIES COMPILE_OPTIONS -fno-unroll-loops)

# Whatever the module calls, as `library.name(`.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS wasm/gate8.js)
file(READ wasm/gate8.js module)
string(REGEX MATCHALL "library\\.(g8_[a-z_]+|malloc|free)" calls "${module}")
list(TRANSFORM calls REPLACE "library." "LINKER:--export=")
list(REMOVE_DUPLICATES calls)
target_link_options(gate8.wasm PRIVATE -mexec-model=reactor -s LINKER:--stack-first
                    LINKER:-z,stack-size=1048576 ${calls})
