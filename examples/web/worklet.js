// Streams mono audio through a model. The browser's blocks and the model's chunks differ in size,
// so the output follows one chunk behind.
import { load } from "../../build/wasm/gate8.js";

const LEAST_CHUNK = 128;

/** The shape of one call: the samples lie on the last axis, and any other has size 1. */
function chunkShape(model) {
  const [port, ...others] = model.inputs;
  if (!port?.shape?.length || port.dtype !== "float32" || others.some((other) => !other.optional)) {
    throw new Error("This model does not take one input of float32 samples.");
  }
  const last = port.shape.at(-1);
  const samples = typeof last === "number" ? last : Math.ceil(LEAST_CHUNK / model.chunk) * model.chunk;
  return [...port.shape.slice(0, -1).fill(1), samples];
}

class Denoiser extends AudioWorkletProcessor {
  #step; // from the gathered chunk to its output; undefined until the model is loaded
  #gathered;
  #ready;
  #at = 0;

  constructor({ processorOptions }) {
    super();
    this.#start(processorOptions.model).catch((error) => this.#fail(error));
  }

  async #start(bytes) {
    const model = await load(bytes);
    const shape = chunkShape(model);
    const stream = model.stream();
    this.#gathered = new Float32Array(shape.at(-1));
    this.#ready = new Float32Array(shape.at(-1));
    const inputs = { [model.inputs[0].name]: { shape, data: this.#gathered } };
    const outputs = stream.run(inputs); // takes all the memory that later calls need
    const [{ name, delay }] = model.outputs;
    if (outputs[name].data.length !== this.#gathered.length) {
      throw new Error(`This model gives ${outputs[name].data.length} values for ${shape.at(-1)} samples.`);
    }
    stream.reset();
    this.#step = () => stream.run(inputs, outputs)[name].data;
    this.port.postMessage({ latency: this.#gathered.length + delay });
  }

  #fail(error) {
    this.#step = undefined;
    this.port.postMessage({ error: error.message });
  }

  process([[input]], [[output]]) {
    try {
      for (let i = 0; this.#step && i < output.length; i++) {
        this.#gathered[this.#at] = input?.[i] ?? 0;
        output[i] = this.#ready[this.#at];
        this.#at = (this.#at + 1) % this.#gathered.length;
        if (!this.#at) this.#ready = this.#step();
      }
    } catch (error) {
      this.#fail(error);
    }
    return true;
  }
}

registerProcessor("gate8", Denoiser);
