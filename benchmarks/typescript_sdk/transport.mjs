// The TypeScript SDK on stdio, WebSocket and Streamable HTTP. The interop tests use this too.
// Imports wait until they are needed, so that an agent starts as fast as the SDK allows.
import { Readable, Writable } from "node:stream";

const SDK = "@agentclientprotocol/sdk";
const token = process.env.ANTIPHON_TOKEN;
const headers = token ? { authorization: `Bearer ${token}` } : {};

export const load = (version) => import(version === 2 ? `${SDK}/experimental/v2` : SDK);

const lines = (acp, output, input) => acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));

/** Serve an agent on stdio, or with `listen` on both network transports, printing the URL. */
export async function serve(acp, agent, { listen }) {
  if (!listen) return agent.connect(lines(acp, process.stdout, process.stdin));
  const { createServer } = await import("node:http");
  const { WebSocketServer } = await import("ws");
  const { AcpServer } = await import(`${SDK}/experimental/server`);
  const node = await import(`${SDK}/experimental/node`);
  const endpoint = new AcpServer({ agent });
  const handle = node.createNodeHttpHandler(endpoint);
  const upgrade = node.createNodeWebSocketUpgradeHandler(endpoint, new WebSocketServer({ noServer: true }));
  const admitted = (request) => request.headers.authorization === headers.authorization;
  const server = createServer((request, response) =>
    admitted(request) ? handle(request, response) : response.writeHead(401).end(),
  );
  server.on("upgrade", (request, socket, head) =>
    admitted(request) ? upgrade(request, socket, head) : socket.destroy(),
  );
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/acp`));
}

/** Return a stream to an agent, given its URL or its command, and a function that ends it. */
export async function reach(acp, [target, ...args]) {
  if (target.startsWith("ws://")) {
    const { WebSocket } = await import("ws");
    const { createWebSocketStream } = await import(`${SDK}/experimental/ws-client`);
    return [createWebSocketStream(target, { WebSocket, headers }), () => {}];
  }
  if (target.startsWith("http://")) {
    const { createHttpStream } = await import(`${SDK}/experimental/http-client`);
    return [createHttpStream(target, { headers }), () => {}];
  }
  const { spawn } = await import("node:child_process");
  const child = spawn(target, args, { stdio: ["pipe", "pipe", "inherit"] });
  return [lines(acp, child.stdin, child.stdout), () => child.stdin.end()];
}
