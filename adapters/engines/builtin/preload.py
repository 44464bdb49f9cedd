"""A JavaScript preload script that makes writes to stdout synchronous.

Gemini and OpenCode exit without waiting for a full pipe to drain, which truncates a long answer.
"""

SCRIPT = """const { writeSync } = require("node:fs");
const sleepBuffer = new Int32Array(new SharedArrayBuffer(4));
process.stdout.write = (chunk, ...rest) => {
  const data = Buffer.from(chunk);
  for (let sent = 0; sent < data.length; ) {
    try {
      sent += writeSync(1, data, sent, data.length - sent);
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(sleepBuffer, 0, 0, 1);
    }
  }
  if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
  return true;
};
"""
