/** gate8 for browsers, AudioWorklets and node: the same bits as on every other target. */

export type Dtype = "float32" | "int64" | "int32" | "bool" | "int8" | "uint8" | "int16";

/** The array of a dtype. A bool is one byte of a Uint8Array, 0 or 1. */
export type Data = Float32Array | BigInt64Array | Int32Array | Int8Array | Uint8Array | Int16Array;

/** Dense, in row-major order. */
export interface Tensor {
  shape: number[];
  data: Data;
}

export type Tensors = Record<string, Tensor>;

/** An input, an output or a piece of state. */
export interface Port {
  readonly name: string;
  readonly dtype: Dtype;
  /** A free size is its name, or null. The whole is null if any rank will do. */
  readonly shape: readonly (number | string | null)[] | null;
  /** Whether this input may be left out. */
  readonly optional: boolean;
}

export interface Output extends Port {
  /** The frames by which a stream's output lags. They come first, and are zeros. */
  readonly delay: number;
}

/** Its memory is released when neither it nor any of its streams is in use. */
export interface Model {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Output[];
  readonly states: readonly Port[];
  /** A call takes a multiple of this many frames. */
  readonly chunk: number;
  /** A new stream, at the initial state. */
  stream(): Stream;
}

/** One signal's way through a model. A call that throws leaves the state as it was. */
export interface Stream {
  /**
   * Takes one step. The outputs are copies. Pass the last call's result as `outputs` to have its
   * arrays filled again. While the shapes stay the same, the runtime allocates nothing.
   */
  run(inputs: Tensors, outputs?: Tensors): Tensors;
  /** Ends the signal, after its last frames if any, returns what is left, and resets. */
  flush(inputs?: Tensors): Tensors;
  reset(): void;
  /** The state as checksummed bytes, which Python and C also read and write. */
  saveState(): Uint8Array;
  restoreState(saved: ArrayBuffer | ArrayBufferView): void;
  /** Returns the stream's memory to its model. Any later use throws. */
  free(): void;
}

/** What a bad file or input throws. The message names the cause. */
export class Gate8Error extends Error {}

/** Checks and loads the contents of a .g8 file. */
export function load(bytes: ArrayBuffer | ArrayBufferView): Promise<Model>;
