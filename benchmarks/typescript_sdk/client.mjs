// Usage: client.mjs VERSION (URL | COMMAND…). Runs the workload once for each line of input,
// and prints what `Tally.report` prints for the clients in Python.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { load, reach } from "./transport.mjs";

const version = Number(process.argv[2]);
const acp = await load(version);
const workload = JSON.parse(readFileSync(process.env.WORKLOAD, "utf8"));
const onIdle = new Map();
let texts, counts;

function count(what, amount = 1) {
  counts[what] = (counts[what] ?? 0) + amount;
}

function onUpdate({ params: { sessionId, update } }) {
  switch (update.sessionUpdate) {
    case "agent_message_chunk":
    case "agent_thought_chunk":
      texts.push(update.content.text);
      if (update._meta) count("meta");
      break;
    case "terminal_output_chunk":
      count("terminal bytes", Buffer.from(update.data, "base64").length);
      break;
    case "tool_call_update":
      if (update.status === "completed") count("tool calls");
      break;
    case "state_update":
      if (update.state === "idle") onIdle.get(sessionId)(update);
      break;
    case "plan_update":
      count("plans");
      break;
    case "usage_update":
      count("usage");
      break;
    default:
      if (update.sessionUpdate.startsWith("_")) count("unknown");
  }
}

function onPermission({ params }) {
  count("permissions");
  return { outcome: { outcome: "selected", optionId: params.options[0].optionId } };
}

async function converse(agent) {
  const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
  for (let turn = 0; turn < workload.turns; turn++) {
    const idle = version === 2 && new Promise((resolve) => onIdle.set(sessionId, resolve));
    const answer = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text: "go" }] });
    count((idle ? await idle : answer).stopReason);
  }
}

const [stream, end] = await reach(acp, process.argv.slice(3));
await acp
  .client()
  .onNotification("session/update", onUpdate)
  .onRequest("session/request_permission", onPermission)
  .connectWith(stream, async (agent) => {
    await agent.request("initialize", { protocolVersion: version, info: { name: "benchmark", version: "1" } });
    console.log("ready");
    for await (const _ of createInterface({ input: process.stdin })) {
      [texts, counts] = [[], {}];
      const start = performance.now();
      await Promise.all(Array.from({ length: workload.sessions }, () => converse(agent)));
      const seconds = (performance.now() - start) / 1000;
      count("chunks", texts.length);
      for (const text of texts) count("text bytes", Buffer.byteLength(text));
      console.log(JSON.stringify({ seconds, counts }));
    }
  });
end();
