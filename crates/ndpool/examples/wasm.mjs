// Runs wasm.rs in Node. The image is large enough that elsewhere a call would start threads and time its loads.
import assert from "node:assert";
import { readFileSync } from "node:fs";

const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
assert.equal(instance.exports.pooled_twos(1024), 2 * 128 * 128);
