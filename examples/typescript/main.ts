// Stores a memory, builds a context, and erases the memory. See docs/server.md#from-typescript.
import createClient from "openapi-fetch";
import type { components, paths } from "./api.d.ts";

type ErrorResponse = components["schemas"]["ErrorResponse"];

const client = createClient<paths>({
  baseUrl: process.env.SALIENCE_URL,
  headers: { Authorization: `Bearer ${process.env.SALIENCE_TOKEN}` },
});

async function getData<T>(request: Promise<{ data?: T; error?: ErrorResponse }>): Promise<T> {
  const { data, error } = await request;
  if (data === undefined) throw new Error(error?.error.message);
  return data;
}

const memory = await getData(
  client.POST("/v1/memories", {
    body: { content: "Example: the staging database is reset on Mondays", tags: { source: "example" } },
    params: { header: { "Idempotency-Key": crypto.randomUUID() } },
  }),
);

const task = "When is the staging database reset?";
const hits = await getData(client.POST("/v1/recall", { body: { query: task, k: 3 } }));
for (const hit of hits) console.log(hit.score.toFixed(2), hit.memory.content);

const context = await getData(client.POST("/v1/context", { body: { task, budget: 500 } }));
console.log(context.text);

const { forgotten } = await getData(
  client.DELETE("/v1/memories/{id}", { params: { path: { id: memory.id } } }),
);
console.log(`Erased ${forgotten} memory.`);
