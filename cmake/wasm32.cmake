# The toolchain of `make wasm`: clang, lld and wasi-libc, as Debian ships them.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER clang)
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
set(CMAKE_C_FLAGS_INIT "-msimd128 -mbulk-memory -msign-ext -mnontrapping-fptoint -ftls-model=local-exec")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
