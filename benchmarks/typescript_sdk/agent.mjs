// Usage: agent.mjs VERSION [--listen]. Answers each prompt with the workload's steps.
import { readFileSync } from "node:fs";
import { load, serve } from "./transport.mjs";

const version = Number(process.argv[2]);
const acp = await load(version);
const workload = JSON.parse(readFileSync(process.env.WORKLOAD, "utf8"));
const info = { name: "benchmark", version: "1" };
const options = [
  { optionId: "allow", name: "Allow", kind: "allow_once" },
  { optionId: "reject", name: "Reject", kind: "reject_once" },
];
let ids = 0;
const newId = () => String(++ids).padStart(16, "0");

class Turn {
  constructor(client, sessionId) {
    this.client = client;
    this.sessionId = sessionId;
  }

  send(update) {
    return this.client.notify("session/update", { sessionId: this.sessionId, update });
  }

  state(state, stopReason) {
    return this.send({ sessionUpdate: "state_update", state, stopReason });
  }

  call(toolCallId, fields) {
    return this.send({ sessionUpdate: "tool_call_update", toolCallId, ...fields });
  }

  async play() {
    for (let round = 0; round < workload.rounds; round++) {
      for (const { step, ...fields } of workload.steps) await this[step](fields);
    }
  }

  async stream(sessionUpdate, { text, times, meta }) {
    const messageId = version === 2 ? newId() : undefined;
    for (let n = 0; n < times; n++) {
      await this.send({ sessionUpdate, messageId, content: { type: "text", text }, _meta: meta });
    }
  }

  say(fields) {
    return this.stream("agent_message_chunk", fields);
  }

  think(fields) {
    return this.stream("agent_thought_chunk", fields);
  }

  custom({ tag, fields }) {
    return this.send({ sessionUpdate: tag, ...fields });
  }

  plan({ entries }) {
    return this.send({ sessionUpdate: "plan_update", plan: { type: "items", planId: "plan", entries } });
  }

  usage({ used, size }) {
    return this.send({ sessionUpdate: "usage_update", used, size });
  }

  async tool(title, kind, rawInput, work) {
    const id = newId();
    await this.call(id, { title, kind, rawInput, status: "in_progress" });
    await this.call(id, { ...(await work(id)), status: "completed" });
  }

  read({ path, text }) {
    return this.tool(`Read ${path}`, "read", { path }, () => ({
      content: [{ type: "content", content: { type: "text", text } }],
      rawOutput: { text },
    }));
  }

  edit({ path, patch }) {
    return this.tool(`Edit ${path}`, "edit", { path }, async (toolCallId) => {
      const changes = [{ operation: "modify", path, fileType: "text" }];
      await this.call(toolCallId, {
        content: [{ type: "diff", changes, patch: { format: "git_patch", text: patch } }],
      });
      await this.state("requires_action");
      await this.client.request("session/request_permission", {
        sessionId: this.sessionId,
        title: "Apply the edit?",
        subject: { type: "tool_call", toolCall: { toolCallId } },
        options,
      });
      await this.state("running");
    });
  }

  show(command, pieces) {
    return this.tool(command, "execute", { command }, async (terminalId) => {
      await this.send({ sessionUpdate: "terminal_update", terminalId, command });
      await this.call(terminalId, { content: [{ type: "terminal", terminalId }] });
      for await (const bytes of pieces) {
        await this.send({ sessionUpdate: "terminal_output_chunk", terminalId, data: bytes.toString("base64") });
      }
      await this.send({ sessionUpdate: "terminal_update", terminalId, exitStatus: { exitCode: 0 } });
    });
  }

  terminal({ command, output, times }) {
    return this.show(command, Array(times).fill(Buffer.from(output)));
  }

  async run({ command: [program, ...args], times }) {
    const { spawn } = await import("node:child_process");
    await this.show(program, spawn(program, [...args, times], { stdio: ["ignore", "pipe", "inherit"] }).stdout);
  }
}

async function promptV1({ client, params }) {
  await new Turn(client, params.sessionId).play();
  return { stopReason: "end_turn" };
}

async function promptV2({ client, params }) {
  const turn = new Turn(client, params.sessionId);
  const messageId = newId();
  await turn.send({ sessionUpdate: "user_message", messageId, content: params.prompt });
  void turn
    .state("running")
    .then(() => turn.play())
    .then(() => turn.state("idle", "end_turn"));
  return { messageId };
}

const agent = acp
  .agent()
  .onRequest("initialize", () =>
    version === 2 ? { protocolVersion: 2, info, capabilities: { session: {} } } : { protocolVersion: 1 },
  )
  .onRequest("session/new", () => ({ sessionId: crypto.randomUUID() }))
  .onRequest("session/prompt", version === 2 ? promptV2 : promptV1);
await serve(acp, agent, { listen: process.argv.includes("--listen") });
