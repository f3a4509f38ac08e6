# `make demo`, `make check` and `make test` do all of their own set-up: Debian's packages, and .venv.
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
unexport MAKEFLAGS # ninja would look for make's job server, which is not passed to it
PIP := $(VENV)/bin/python -m pip --quiet --disable-pip-version-check
JOBS := $(shell getconf _NPROCESSORS_ONLN)
C_FILES = $(shell find include src tools wasm python/binding tests examples bench -name '*.[ch]' -o -name '*.cpp')
CHECKS := test-python test-release tidy test-sanitized test-arm test-c test-threads lint docs
QUICK_TESTS := $(addprefix tests/python/,layers library operators pytorch runtime)

.PHONY: wasm demo check test bench format install test-quick test-tools c-tests clean $(CHECKS)

demo: install
	python examples/demo.py

# Runs targets side by side, on a build that is done.
TOGETHER = @$(MAKE) --no-print-directory --jobs=$(JOBS) --output-sync=target --old-file=install \
  --old-file=c-tests

check: install
	scripts/system-packages check
	$(TOGETHER) test-quick lint

test: c-tests
	$(TOGETHER) $(CHECKS)

bench: install wasm
	$(PIP) install openvino ai-edge-litert matplotlib
	python -m bench.speed $(ARGS)

format: $(VENV)/ready
	scripts/system-packages check
	clang-format -i $(C_FILES)
	ruff format

wasm: $(VENV)/ready
	scripts/system-packages wasm
	cmake -B build/wasm32 -G Ninja --toolchain cmake/wasm32.cmake -DGATE8_WERROR=ON >/dev/null
	cmake --build build/wasm32 -- --quiet
	python scripts/package_wasm.py build/wasm32/gate8.wasm build/wasm

clean:
	rm -rf build dist $(VENV)

$(VENV)/ready: requirements-dev.txt
	scripts/system-packages build
	python3 -m venv $(VENV)
	$(PIP) install -r requirements-dev.txt
	touch $@

# Editable: Python changes take effect at once, C changes with the next `make install`.
install: $(VENV)/ready
	$(PIP) install --no-build-isolation --no-deps --editable . \
	  --config-settings=build-dir=build/dev --config-settings=cmake.define.GATE8_WERROR=ON

test-tools:
	scripts/system-packages test

c-tests: test-tools install
	cmake -B build/dev -DGATE8_TESTS=ON -DGATE8_EMULATED_KERNELS=ON >/dev/null
	cmake --build build/dev -- --quiet

test-c: c-tests
	ctest --test-dir build/dev --output-on-failure

test-quick: install
	python -m pytest -q --numprocesses=2 --dist=loadfile $(QUICK_TESTS)

test-python: c-tests wasm
	python -m pytest -q --numprocesses=2 --dist=loadfile --durations=5

# scripts/fuzz configures this build, with AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitized: c-tests
	scripts/fuzz
	cmake --build build/fuzz -- --quiet
	ctest --test-dir build/fuzz --output-on-failure

test-threads: c-tests
	cmake -B build/threads -G Ninja -DCMAKE_C_COMPILER=clang -DGATE8_TESTS=ON \
	  -DGATE8_SANITIZE=thread -DGATE8_VECTOR_KERNELS=OFF >/dev/null
	cmake --build build/threads --target test_sharing -- --quiet
	setarch -R ctest --test-dir build/threads --output-on-failure --tests-regex test_sharing

test-arm: c-tests
	scripts/check-arm build/dev/tests/c/kernels/check_kernels

test-release: c-tests
	scripts/check-release

lint: install
	clang-format --dry-run --Werror $(C_FILES)
	ruff format --check
	ruff check
	python scripts/floors.py
	mypy

docs: install
	mkdocs build --strict --quiet --site-dir build/site

tidy: c-tests
	scripts/tidy
