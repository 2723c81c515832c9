// Sends requests to a server with the official TypeScript client, and prints each result or error.
// Reads {server, requests} as JSON from stdin.
import { json } from "node:stream/consumers";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const METHODS = {
  "tools/list": "listTools",
  "tools/call": "callTool",
  "prompts/list": "listPrompts",
  "prompts/get": "getPrompt",
  "resources/list": "listResources",
  "resources/templates/list": "listResourceTemplates",
  "resources/read": "readResource",
  "completion/complete": "complete",
};

const { server, requests } = await json(process.stdin);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport(server));
try {
  const replies = [];
  for (const [method, params] of requests) {
    const asError = ({ code, message }) => ({
      error: { code, message: message.replace(`MCP error ${code}: `, "") },
    });
    replies.push(await client[METHODS[method]](params).catch(asError));
  }
  console.log(JSON.stringify(replies));
} finally {
  await client.close();
}
