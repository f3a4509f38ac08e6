// gate8 for browsers, AudioWorklets and node. gate8.d.ts documents the interface.
//
// A worklet can neither fetch nor decode text, so the runtime lies in this file, and each model has
// an instance of its own.

// scripts/package_wasm.py fills this in: one character for each byte, 35 above it.
const RUNTIME = "";

// The structures of gate8.h, in 32-bit words: see layouts.c.
const TENSOR = { dtype: 0, rank: 1, shape: 2, data: 10, words: 11 };
const PORT = { name: 0, dtype: 1, rank: 2, shape: 4, axisNames: 20, optional: 28 };
const OPTIONS = { isa: 4, words: 5 };
const ERROR_BYTES = 512;
const MAX_RANK = 8;
const [INPUT, OUTPUT, STATE] = [0, 1, 2];
const DTYPES = [
  undefined,
  { name: "float32", array: Float32Array },
  { name: "int64", array: BigInt64Array },
  { name: "int32", array: Int32Array },
  { name: "bool", array: Uint8Array },
  { name: "int8", array: Int8Array },
  { name: "uint8", array: Uint8Array },
  { name: "int16", array: Int16Array },
];

export class Gate8Error extends Error {
  name = "Gate8Error";
}

let compiled;

export async function load(bytes) {
  const file = asBytes(bytes, "load takes the bytes of a .g8 file");
  compiled ??= WebAssembly.compile(Uint8Array.from(RUNTIME, (letter) => letter.charCodeAt(0) - 35));
  const module = await compiled;
  // libc links the calls behind its streams. The library never makes one.
  const system = new Proxy({}, { get: (_, name) => () => fail(`the runtime called ${name}`) });
  const instance = await WebAssembly.instantiate(module, { wasi_snapshot_preview1: system });
  return new Model(new Runtime(instance.exports), file);
}

function fail(message) {
  throw new Gate8Error(message);
}

/** The name of a value's class, which `instanceof` would miss in one from another realm. */
function classOf(value) {
  return Object.prototype.toString.call(value).slice(8, -1);
}

function asBytes(value, usage) {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (classOf(value).endsWith("ArrayBuffer")) return new Uint8Array(value);
  return fail(`${usage}, as an ArrayBuffer or a Uint8Array, not ${classOf(value)}`);
}

function sizeOf(shape) {
  return shape.reduce((size, axis) => size * axis, 1);
}

/** One instance of the C library, and its memory. */
class Runtime {
  #words = new Uint32Array(0);

  constructor(library) {
    this.library = library;
    library._initialize();
    this.error = this.allocate(ERROR_BYTES);
    this.result = this.allocate(4);
  }

  /** All memory. Any call of the library may grow it, which empties the views made before. */
  get words() {
    if (!this.#words.length) this.#words = new Uint32Array(this.library.memory.buffer);
    return this.#words;
  }

  view(array, address, length) {
    return new array(this.words.buffer, address >>> 0, length);
  }

  allocate(bytes) {
    const address = bytes < 2 ** 31 && this.library.malloc(Math.max(bytes, 1)) >>> 0;
    return address || fail(`out of memory for ${bytes} bytes`);
  }

  /** Calls `use` with the address of a copy of `bytes`. */
  withBytes(bytes, use) {
    const address = this.allocate(bytes.length);
    try {
      this.view(Uint8Array, address, bytes.length).set(bytes);
      return use(address);
    } finally {
      this.library.free(address);
    }
  }

  text(address) {
    const bytes = this.view(Uint8Array, address);
    const escapes = Array.from(bytes.subarray(0, bytes.indexOf(0)), (byte) => byte.toString(16).padStart(2, "0"));
    return decodeURIComponent(["", ...escapes].join("%"));
  }

  check(status) {
    if (status) fail(this.text(this.error));
  }

  /** What a successful call left in `result`. */
  take(status) {
    this.check(status);
    return this.words[this.result >>> 2];
  }
}

class Model {
  #runtime;
  #model;

  constructor(runtime, file) {
    const { library } = runtime;
    // With a kernel set named, the library does not look for an environment.
    const options = new Uint8Array(4 * OPTIONS.words + 8);
    options.set(Array.from("simd128", (letter) => letter.charCodeAt(0)), 4 * OPTIONS.words);
    this.#runtime = runtime;
    this.#model = runtime.withBytes(options, (at) => {
      runtime.words[(at >>> 2) + OPTIONS.isa] = at + 4 * OPTIONS.words;
      return runtime.withBytes(file, (bytes) =>
        runtime.take(library.g8_model_load_memory(bytes, file.length, at, runtime.result, runtime.error)));
    });
    this.inputs = this.#ports(INPUT);
    this.outputs = this.#ports(OUTPUT).map((port, index) => ({ ...port, delay: library.g8_model_delay(this.#model, index) }));
    this.states = this.#ports(STATE);
    this.chunk = library.g8_model_chunk(this.#model);
  }

  #ports(kind) {
    const runtime = this.#runtime;
    const { library } = runtime;
    return Array.from({ length: library.g8_model_count(this.#model, kind) }, (_, index) => {
      const port = runtime.view(Int32Array, library.g8_model_port(this.#model, kind, index));
      const size = (_, axis) => {
        const fixed = port[PORT.shape + 2 * axis];
        return fixed >= 0 ? fixed : runtime.text(port[PORT.axisNames + axis]) || null;
      };
      return {
        name: runtime.text(port[PORT.name]),
        dtype: DTYPES[port[PORT.dtype]].name,
        shape: port[PORT.rank] < 0 ? null : Array.from({ length: port[PORT.rank] }, size),
        optional: Boolean(port[PORT.optional] & 0xff),
      };
    });
  }

  stream() {
    const runtime = this.#runtime;
    const status = runtime.library.g8_session_create(this.#model, runtime.result, runtime.error);
    return new Stream(runtime, runtime.take(status), this);
  }
}

class Stream {
  #runtime;
  #session;
  #inputs; // each port, its dtype, and the buffer that holds its data
  #outputs; // their names
  #tensors; // the address of the inputs' g8_tensors; the outputs' follow

  constructor(runtime, session, model) {
    this.#runtime = runtime;
    this.#session = session;
    this.#inputs = model.inputs.map((port) => {
      const code = DTYPES.findIndex((dtype) => dtype?.name === port.dtype);
      return { ...port, code, array: DTYPES[code].array, address: 0, capacity: -1 };
    });
    this.#outputs = model.outputs.map((port) => port.name);
    this.#tensors = runtime.allocate(4 * TENSOR.words * (this.#inputs.length + this.#outputs.length));
  }

  run(inputs, outputs = {}) {
    this.#write(inputs);
    return this.#call(this.#runtime.library.g8_session_run, this.#inputs.length, outputs);
  }

  flush(inputs) {
    if (inputs !== undefined) this.#write(inputs);
    const count = inputs === undefined ? 0 : this.#inputs.length;
    return this.#call(this.#runtime.library.g8_session_flush, count, {});
  }

  reset() {
    this.#runtime.library.g8_session_reset(this.#open());
  }

  saveState() {
    const runtime = this.#runtime;
    const save = (address, capacity) =>
      runtime.take(runtime.library.g8_session_save_state(this.#open(), address, capacity, runtime.result, runtime.error));
    const saved = new Uint8Array(save(0, 0));
    runtime.withBytes(saved, (address) => saved.set(runtime.view(Uint8Array, address, save(address, saved.length))));
    return saved;
  }

  restoreState(bytes) {
    const runtime = this.#runtime;
    const saved = asBytes(bytes, "restoreState takes the bytes of saveState");
    runtime.withBytes(saved, (address) =>
      runtime.check(runtime.library.g8_session_restore_state(this.#open(), address, saved.length, runtime.error)));
  }

  free() {
    if (!this.#session) return;
    const { library } = this.#runtime;
    library.g8_session_free(this.#session);
    for (const { address } of this.#inputs) library.free(address);
    library.free(this.#tensors);
    this.#session = 0;
  }

  #open() {
    return this.#session || fail("this stream has been freed. Make another with model.stream()");
  }

  /** The first word of a tensor. */
  #tensor(index) {
    return (this.#tensors >>> 2) + index * TENSOR.words;
  }

  #write(inputs) {
    this.#open();
    if (classOf(inputs) !== "Object") fail(`pass the inputs by name: ${this.#usage()}`);
    for (const name in inputs) {
      if (!this.#inputs.some((input) => input.name === name)) fail(`there is no input '${name}': ${this.#usage()}`);
    }
    this.#inputs.forEach((input, index) => {
      const given = Object.hasOwn(inputs, input.name) ? inputs[input.name] : undefined;
      if (given != null) this.#writeInput(input, given, this.#tensor(index));
      else if (input.optional) this.#runtime.words.fill(0, this.#tensor(index), this.#tensor(index + 1));
      else fail(`input '${input.name}' is missing: ${this.#usage()}`);
    });
  }

  #writeInput(input, { shape, data }, tensor) {
    const runtime = this.#runtime;
    if (data?.[Symbol.toStringTag] !== input.array.name) {
      fail(`input '${input.name}' is ${input.dtype}: pass { shape, data } with a ${input.array.name}, not ${classOf(data)}`);
    }
    const isSize = (size) => Number.isInteger(size) && size >= 0 && size < 2 ** 31;
    if (!Array.isArray(shape) || shape.length > MAX_RANK || !shape.every(isSize)) {
      fail(`input '${input.name}': its shape must be an array of up to ${MAX_RANK} sizes, not ${shape}`);
    }
    if (sizeOf(shape) !== data.length) {
      fail(`input '${input.name}': shape [${shape}] has ${sizeOf(shape)} elements, but the data has ${data.length}`);
    }
    if (input.capacity < data.byteLength) {
      const address = runtime.allocate(data.byteLength);
      runtime.library.free(input.address);
      Object.assign(input, { address, capacity: data.byteLength });
    }
    runtime.view(input.array, input.address, data.length).set(data);
    const { words } = runtime;
    words[tensor + TENSOR.dtype] = input.code;
    words[tensor + TENSOR.rank] = shape.length;
    shape.forEach((size, axis) => (words[tensor + TENSOR.shape + axis] = size));
    words[tensor + TENSOR.data] = input.address;
  }

  #call(step, inputCount, outputs) {
    const runtime = this.#runtime;
    const first = this.#inputs.length;
    runtime.check(step(this.#open(), this.#tensors, inputCount, 4 * this.#tensor(first), this.#outputs.length, runtime.error));
    const { words } = runtime;
    this.#outputs.forEach((name, index) => {
      const tensor = this.#tensor(first + index);
      const shape = [];
      for (let axis = 0; axis < words[tensor + TENSOR.rank]; axis++) shape.push(words[tensor + TENSOR.shape + axis]);
      const result = runtime.view(DTYPES[words[tensor + TENSOR.dtype]].array, words[tensor + TENSOR.data], sizeOf(shape));
      let data = outputs[name]?.data;
      if (data?.length === result.length && data.constructor === result.constructor) data.set(result);
      else data = result.slice();
      outputs[name] = { shape, data };
    });
    return outputs;
  }

  #usage() {
    return `the model takes ${this.#inputs.map(({ name }) => name).join(", ") || "none"}`;
  }
}
