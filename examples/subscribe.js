// Print each trial's outcome.
//
// npm ci && node subscribe.js tcp://127.0.0.1:5555 [KEYS_DIR]
import { readFileSync } from "node:fs";
import { Subscriber } from "zeromq";

const [endpoint, keys] = process.argv.slice(2);
const socket = new Subscriber();
if (keys) {
  const key = (file, kind) => readFileSync(`${keys}/${file}`, "utf8").match(`${kind}-key = "(.{40})"`)[1];
  socket.curveServerKey = key("server.key", "public");
  socket.curvePublicKey = key("client.key_secret", "public");
  socket.curveSecretKey = key("client.key_secret", "secret");
}
socket.connect(endpoint);
socket.subscribe("concepts", "dropped");

for await (const [, json] of socket) {
  const { topic, trial, final, top, reason } = JSON.parse(json);
  if (topic === "dropped") console.log(`trial ${trial}: dropped (${reason})`);
  else if (final) console.log(`trial ${trial}: ${JSON.stringify(top[0].concept)}, p = ${top[0].p}`);
}
