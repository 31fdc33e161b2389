// The TypeScript SDK as a puppet. `control.py` gives the arguments and describes the orders.
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { load, reach, serve } from "../../../benchmarks/typescript_sdk/transport.mjs";

const [port, role, version, ...target] = process.argv.slice(2);
const acp = await load(Number(version));
const control = connect({ port: Number(port), host: "127.0.0.1", noDelay: true });
const orders = createInterface({ input: control })[Symbol.asyncIterator]();
const tell = (event, fields) => control.write(JSON.stringify({ event, ...fields }) + "\n");
const unanswered = [];

function onNotification({ method, params }) {
  tell("heard", { method, params });
}

function onRequest({ method, params, signal }) {
  const number = unanswered.length;
  tell("heard", { method, params, number });
  return new Promise((resolve, reject) => {
    unanswered.push({ resolve, reject });
    signal.addEventListener("abort", () => {
      if (control.writable) tell("withdrawn", { number });
      reject(acp.RequestError.requestCancelled());
    });
  });
}

// A method must be named for the SDK to parse it; "*" takes the extensions.
const app = acp[role]().onRequest("*", onRequest).onNotification("*", onNotification);
const NOTIFICATIONS = ["session/update", "session/cancel", "elicitation/complete", "auth/status_update"];
for (const method of Object.values(role === "agent" ? acp.AGENT_METHODS : acp.CLIENT_METHODS)) {
  if (NOTIFICATIONS.includes(method)) app.onNotification(method, onNotification);
  else app.onRequest(method, onRequest);
}

let peer;
function connectRecorded({ readable, writable }, options) {
  const recorder = (incoming) =>
    new TransformStream({
      transform(message, controller) {
        tell("frame", { incoming, message });
        controller.enqueue(message);
      },
    });
  const output = recorder(false);
  output.readable.pipeTo(writable).catch(() => {});
  const stream = { readable: readable.pipeThrough(recorder(true)), writable: output.writable };
  const connection = app.connect(stream, options);
  peer = connection.agent ?? connection.client;
  return connection;
}

async function obey({ order, number, method, params, result, error }) {
  if (order !== "answer") {
    try {
      tell("done", { number, result: await peer[order](method, params) });
    } catch ({ code, message, data }) {
      tell("done", { number, error: { code, message, data } });
    }
  } else if (error) {
    unanswered[number].reject(new acp.RequestError(error.code, error.message, error.data));
  } else {
    unanswered[number].resolve(result);
  }
}

if (role === "agent") {
  await serve(acp, { connect: connectRecorded }, { listen: target.includes("--listen") });
} else {
  connectRecorded((await reach(acp, target))[0]);
}
for await (const line of orders) void obey(JSON.parse(line));
process.exit();
