// Sends a recording or the microphone through worklet.js, and draws what goes in and comes out.
const COLUMNS_PER_SECOND = 100;
const element = (id) => document.getElementById(id);

let stopPlaying = () => {};

function show(message, failed = false) {
  element("status").textContent = message;
  element("status").classList.toggle("failed", failed);
}

function chosenFile(id) {
  const [file] = element(id).files;
  if (!file) throw new Error(`Choose a ${id} first.`);
  return file;
}

/** Returns a function that scrolls the canvas, and fills the new columns with the node's spectrum. */
function spectrogram(canvas, node) {
  const { width, height } = canvas;
  const analyser = new AnalyserNode(node.context, { fftSize: 2 * height, smoothingTimeConstant: 0 });
  const levels = new Uint8Array(height);
  const pen = canvas.getContext("2d");
  node.connect(analyser);
  pen.clearRect(0, 0, width, height);
  return (columns) => {
    analyser.getByteFrequencyData(levels);
    pen.drawImage(canvas, -columns, 0);
    levels.forEach((level, bin) => {
      pen.fillStyle = `rgb(${1.5 * level} ${2 * level - 180} ${Math.min(2 * level, 230 - level)})`;
      pen.fillRect(width - columns, height - 1 - bin, columns, 1);
    });
  };
}

function keepDrawing(context, spectrograms, drawn = 0) {
  if (context.state === "closed") return;
  const due = Math.floor(context.currentTime * COLUMNS_PER_SECOND);
  if (due > drawn) spectrograms.forEach((draw) => draw(due - drawn));
  requestAnimationFrame(() => keepDrawing(context, spectrograms, due));
}

/** The worklet answers with its latency in samples, or with an error. */
async function startDenoiser(context, onError) {
  const model = await chosenFile("model").arrayBuffer();
  await context.audioWorklet.addModule("worklet.js");
  const options = { channelCount: 1, channelCountMode: "explicit", processorOptions: { model } };
  const node = new AudioWorkletNode(context, "gate8", options);
  const answer = await new Promise((resolve) => (node.port.onmessage = ({ data }) => resolve(data)));
  if (answer.error) throw new Error(answer.error);
  node.port.onmessage = ({ data }) => onError(data.error);
  return { node, latency: answer.latency / context.sampleRate };
}

async function recordingSource(context, latency) {
  const file = chosenFile("recording");
  const buffer = await context.decodeAudioData(await file.arrayBuffer()).catch((cause) => {
    throw new Error(`${file.name}: ${cause.message}`);
  });
  const source = new AudioBufferSourceNode(context, { buffer });
  source.onended = () => setTimeout(() => context.state === "closed" || stopPlaying("Done."), 1000 * latency + 100);
  source.start();
  return source;
}

async function microphoneSource(context) {
  const audio = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
  return context.createMediaStreamSource(await navigator.mediaDevices.getUserMedia({ audio }));
}

async function start(makeSource) {
  stopPlaying("");
  let context, source;
  const stop = (message, failed) => {
    if (context && context.state !== "closed") context.close();
    source?.mediaStream?.getTracks().forEach((track) => track.stop());
    element("stop").disabled = true;
    show(message, failed);
  };
  stopPlaying = stop;
  try {
    context = new AudioContext({ sampleRate: element("rate").valueAsNumber });
    const { node, latency } = await startDenoiser(context, (error) => stop(error, true));
    source = await makeSource(context, latency);
    source.connect(node).connect(context.destination);
    keepDrawing(context, [spectrogram(element("before"), source), spectrogram(element("after"), node)]);
    element("stop").disabled = false;
    show(`Playing, ${Math.round(1000 * latency)} ms behind the input.`);
  } catch (error) {
    stop(error.message, true);
  }
}

element("play").onclick = () => start(recordingSource);
element("listen").onclick = () => start(microphoneSource);
element("stop").onclick = () => stopPlaying("Stopped.");
