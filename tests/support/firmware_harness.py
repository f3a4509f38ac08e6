"""Builds exported C for this machine or an emulated board, feeds it a stream, and measures it."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from itertools import chain, dropwhile, takewhile
from pathlib import Path

import numpy as np

import gate8

ROOT = Path(__file__).parents[2]
BOARD = ROOT / "examples" / "qemu"
PRODUCT_FUNCTIONS = re.compile(r"(sum|multiply|multiply_sparse)_(bytes|nibbles)")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wvla", "-Werror"]


@dataclass(frozen=True)
class Target:
    """A compiler and its flags; with a `machine`, for that board of QEMU's."""

    name: str
    compiler: tuple[str, ...]
    machine: str = ""
    linker: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ("-lc_nano", "-lgcc")
    emulator: tuple[str, ...] = ("qemu-system-arm",)

    def __str__(self):
        return self.name


def _board(name, machine, *flags):
    cpu = (f"-mcpu=cortex-{name}", "-mthumb", *flags)
    places = ("-Wl,--defsym=AN547=1",) if machine == "mps3-an547" else ()
    bare = ("-nostdlib", *places, f"-T{BOARD / 'board.ld'}", str(BOARD / "startup.c"))
    return Target(name, ("arm-none-eabi-gcc", *cpu), machine, ("arm-none-eabi-gcc", *cpu, *bare))


def _riscv():
    """RV32IMAC, which has no FPU. picolibc brings the start-up code and files."""
    gcc = ("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs")
    sizes = {"flash": 0x80000000, "flash_size": 1 << 21, "ram": 0x80200000, "ram_size": 1 << 22}
    memory = (f"-Wl,--defsym=__{name}={value}" for name, value in sizes.items())
    linker = (
        *gcc,
        "--oslib=semihost",
        "--crt0=semihost",
        "-Wl,--defsym=__stack_size=65536",
        *memory,
    )
    return Target("rv32", gcc, "virt", linker, (), ("qemu-system-riscv32", "-bios", "none"))


GCC = Target("gcc", ("gcc",))
CLANG = Target("clang", ("clang",))
M0 = _board("m0plus", "mps2-an385", "-mfloat-abi=soft")  # no FPU or DSP; the board's M3 runs it
M4 = _board("m4", "mps2-an386", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
M7 = _board("m7", "mps2-an500", "-mfloat-abi=hard", "-mfpu=fpv5-d16")
M55 = _board("m55", "mps3-an547", "-mfloat-abi=hard")
RISCV = _riscv()


def with_clang(board):
    """The same board, compiled by clang against gcc's C library."""
    found = call(board.compiler[0], "-M", "-include", "string.h", "-xc", "/dev/null").split()
    headers = next(Path(path).parent for path in found if path.endswith("/string.h"))
    clang = ("clang", "--target=arm-none-eabi", "-fshort-enums", f"-isystem{headers}")
    linker = (*board.linker, "-Wl,-z,noexecstack")
    return Target(f"clang-{board}", (*clang, *board.compiler[1:]), board.machine, linker)


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}: {done.stderr[-3000:]}"
    return done.stdout


def build(target, sources, into, *flags):
    """Compiles without a warning and links, on a board without libm or system calls."""
    into.mkdir(parents=True, exist_ok=True)
    call(*target.compiler, *WARNINGS, *flags, "-c", *sources, cwd=into)
    objects = [f"{Path(source).stem}.o" for source in sources]
    linker = (*target.linker, "-O1") if target.machine else (*target.compiler, *flags)
    libraries = target.libraries if target.machine else ()
    call(*linker, *objects, *libraries, "-Wl,-Map=map", "-o", "program", cwd=into)
    return into / "program"


def execute(target, program, *options):
    """Fails unless the program's `main` returns 0."""
    emulator = (*target.emulator, "-M", target.machine, "-nographic", "-semihosting", *options)
    command = (*emulator, "-monitor", "none", "-serial", "none", "-kernel")
    call("timeout", 120, *(command if target.machine else ()), program, cwd=program.parent)


DRIVER = """
#include "net.h"
#ifdef __arm__
int semihost(int call, const void *arguments);
typedef int file;
static file open_file(const char *name, int writing) {
    const uintptr_t arguments[] = {(uintptr_t)name, writing ? 5 : 1, 3};
    return semihost(1, arguments);
}
static void move(file handle, int writing, void *data, unsigned bytes) {
    const uintptr_t arguments[] = {(uintptr_t)handle, (uintptr_t)data, bytes};
    semihost(writing ? 5 : 6, arguments);
}
#define STACK_POINTER(to) __asm__ volatile("mov %0, sp" : "=r"(to))
#else
#include <stdio.h>
typedef FILE *file;
static file open_file(const char *name, int writing) {
    return fopen(name, writing ? "wb" : "rb");
}
static void move(file handle, int writing, void *data, unsigned bytes) {
    if ((writing ? fwrite(data, 1, bytes, handle) : fread(data, 1, bytes, handle)) != bytes)
        __builtin_trap();
    if (writing)
        fflush(handle);
}
#define STACK_POINTER(to) to = 0
#endif

enum { PAINTED = 4096, PAINT = 0x5aa55aa5 };
static net_state state;
BUFFERS

int main(void) {
    const file in = open_file("got", 0), out = open_file("put", 1);
    volatile uint32_t *top;
    STACK_POINTER(top);
    for (int i = 1; top && i <= PAINTED; i++)
        top[-i] = PAINT;
    int32_t calls = 0;
    move(in, 0, &calls, 4);
    net_init(&state);
    for (int call = 0; call < calls; call++) {
        READS
        int32_t status = net_run(ARGUMENTS);
        move(out, 1, &status, 4);
        WRITES
    }
    int32_t stack = top ? 4 * PAINTED : 0;
    while (stack && top[-stack / 4] == PAINT)
        stack -= 4;
    move(out, 1, &stack, 4);
    return 0;
}
"""


@dataclass(frozen=True)
class StreamRun:
    program: Path
    statuses: list[int]
    stack: int  # the most bytes that a call took, on a board


def run_stream(model, folder, target, calls, *flags):
    """Runs the export "net" in `folder` on each tuple of inputs, and demands the desktop's bits.

    A call that the desktop refuses must be refused too. Inputs that are None are left out.
    """
    stream, expected = gate8.Stream(model), []
    for inputs in calls:
        try:
            expected.append(list(stream.run(tuple(inputs)).values()))
        except gate8.Error:
            expected.append(None)
    given = [[np.asarray(x) for x in inputs if x is not None] for inputs in calls]
    results = next(filter(None, expected))
    into = folder.with_name(f"{folder.name}-{target}{''.join(flags)}")
    into.mkdir(exist_ok=True)
    (into / "got").write_bytes(
        b"".join(x.tobytes() for x in [np.int32(len(calls)), *chain(*given)])
    )
    (into / "driver.c").write_text(_driver(given[0], results))
    sources = [path for path in sorted(folder.glob("*.c")) if path.name != "net_test.c"]
    program = build(target, [into / "driver.c", *sources], into, f"-I{folder}", *flags)
    execute(target, program)

    statuses = []
    with (into / "put").open("rb") as put:
        for index, outputs in enumerate(expected):
            statuses.append(int.from_bytes(put.read(4), "little"))
            assert bool(statuses[-1]) == (outputs is None), f"call {index} gave {statuses[-1]}"
            found = [np.frombuffer(put.read(y.nbytes), y.dtype) for y in results]
            for spec, ours, theirs in zip(model.outputs, found, outputs or (), strict=False):
                where = f"call {index}, output {spec.name}, on {target} {flags}"
                np.testing.assert_array_equal(_bits(ours), _bits(theirs), where)
        return StreamRun(program, statuses, int.from_bytes(put.read(4), "little"))


def _bits(array):
    array = array.ravel()
    if array.dtype != np.float32:
        return array
    return np.where(np.isnan(array), np.float32("nan"), array).view(np.uint32)


def _driver(inputs, outputs):
    """Each buffer is just as large and as aligned as its dtype asks, for the sanitizers' sake."""
    arrays = list(enumerate([*inputs, *outputs]))
    moves = [
        f"move({'out, 1' if i >= len(inputs) else 'in, 0'}, b{i}, {x.nbytes});" for i, x in arrays
    ]
    parts = {
        "BUFFERS": "\n".join(
            f"static uint{8 * x.itemsize}_t b{i}[{max(x.size, 1)}];" for i, x in arrays
        ),
        "READS": " ".join(moves[: len(inputs)]),
        "WRITES": " ".join(moves[len(inputs) :]),
        "ARGUMENTS": ", ".join(["&state", *(f"(void *)b{i}" for i, _ in arrays)]),
    }
    return re.sub("|".join(parts), lambda found: parts[found[0]], DRIVER)


def count_instructions(target, run):
    """What each function executes in the stream's first call, by QEMU's trace of every step."""
    given, trace = run.program.with_name("got"), run.program.with_name("trace")
    given.write_bytes((1).to_bytes(4, "little") + given.read_bytes()[4:])
    execute(target, run.program, "-singlestep", "-d", "exec,nochain", "-D", trace)
    with trace.open() as lines:
        functions = (line.rpartition("] ")[2].strip() for line in lines)
        from_call = dropwhile(lambda name: name != "net_run", functions)
        counts = Counter(takewhile(lambda name: name != "main", from_call))
    trace.unlink()
    return counts


def call_graph(objects):
    """What each function refers to, of objects built with -ffunction-sections.

    A function is (object, name). A call through a table of kernels or steps does not show.
    """
    listings = {path: call("arm-none-eabi-objdump", "-r", path) for path in objects}
    defined = {
        path: re.findall(r" (t|T) (\S+)", call("arm-none-eabi-nm", path)) for path in objects
    }
    shared = {name: path for path in objects for kind, name in defined[path] if kind == "T"}
    graph = {(path, name): set() for path in objects for _, name in defined[path]}
    for path, listing in listings.items():
        for name, body in re.findall(r"FOR \[\.text\.(\S+)\]:\n(.*?)\n\n", listing, re.DOTALL):
            for callee in re.findall(r"R_ARM_\w+\s+(\S+)", body):
                found = {(path, callee), (shared.get(callee), callee)} & graph.keys()
                graph[path, name] |= {(path, callee)} & found or found
    return graph


def map_sizes(program):
    """Bytes by section and by object file, from the linker's map."""
    text = program.with_name("map").read_text().partition("Linker script and memory map")[2]
    sizes = {section: Counter() for section in ("text", "rodata", "data", "bss")}
    pattern = r"^ \.(text|rodata|data|bss)\S*\s+0x\w+\s+0x(\w+) (\S+)$"
    for section, size, file in re.findall(pattern, text, re.MULTILINE):
        sizes[section][file] += int(size, 16)
    return sizes


@dataclass(frozen=True)
class Footprint:
    code: int  # with what it takes from the C library
    weights: int
    ram: int  # the arena, the state and the stack
    buffers: int  # the caller's inputs and outputs


def footprint(run):
    """What the export takes of a program that has run."""
    sizes = map_sizes(run.program)
    own_objects = re.compile(
        r"driver\.o|.*/cc\w{6}\.o"
    )  # gcc builds startup.c under a temporary name
    code, weights, data, bss = (
        sum(size for file, size in section.items() if not own_objects.fullmatch(file))
        for section in sizes.values()
    )
    symbols = call("arm-none-eabi-nm", "-S", run.program.with_name("driver.o"))
    owned = {name: int(size, 16) for size, name in re.findall(r"(\w+) b (\w+)", symbols)}
    state = owned.pop("state", 0)
    return Footprint(code, weights, data + bss + state + run.stack, sum(owned.values()))


def instructions(board, run):
    """Instructions in the stream's first call: all of them, and those in integer products."""
    counts = count_instructions(board, run)
    in_products = sum(count for name, count in counts.items() if PRODUCT_FUNCTIONS.match(name))
    return sum(counts.values()), in_products


ALL_KERNELS = """
#include "kernels/cortex_m/set.h"
#include "firmware/kernel_entries.h"
#define NAME(id, member, body, signature) .member = body,
const g8_kernels all = {G8_ENTRIES(NAME)};
"""


def compile_runtime(scratch, level):
    """All kernels, then each run half, for a Cortex-M4. Returns the source of each object."""
    (scratch / "kernels.c").write_text(ALL_KERNELS)
    sources = [scratch / "kernels.c", *sorted(ROOT.glob("src/**/*_run.c"))]
    flags = (level, "-ffunction-sections", "-fstack-usage", f"-I{ROOT}/src", f"-I{ROOT}/include")
    call(*M4.compiler, *WARNINGS, *flags, "-c", *sources, cwd=scratch)
    return {scratch / f"{path.stem}.o": path for path in sources}
