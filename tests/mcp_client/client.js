// Lists the tools of a stdio server, makes the calls given as JSON on stdin, and prints the results.
// In a call's arguments, "$ID" is replaced with the id in the first result.
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { command, args, negotiation, calls } = JSON.parse(readFileSync(0, "utf8"));
const client = new Client(
  { name: "salience-tests", version: "1" },
  negotiation ? { versionNegotiation: { mode: negotiation } } : {},
);
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

const { tools } = await client.listTools();
const results = [];
for (const [name, template] of calls) {
  const id = results[0]?.text.match(/ as (\w+)/)[1];
  const toolArguments = JSON.parse(JSON.stringify(template).replaceAll("$ID", id));
  const result = await client.callTool({ name, arguments: toolArguments });
  results.push({ isError: result.isError ?? false, text: result.content[0].text });
}
const protocol = client.getNegotiatedProtocolVersion();
const instructions = client.getInstructions();
await client.close();
console.log(JSON.stringify({ protocol, instructions, tools, results, errors }));
