// Graphile Worker, with one task that leaves its key and start time in `seen`.
// Usage: node graphile.js SOCKET_DIRECTORY PORT rate|latency

const { EventEmitter } = require("node:events");
const { run, Logger } = require("graphile-worker");
const { Pool } = require("pg");

const [host, port, goal] = process.argv.slice(2);

// Batching is what its manual advises for throughput, and it costs latency.
const tuning = {
  rate: {
    concurrentJobs: 24,
    localQueue: { size: 500 },
    completeJobBatchDelay: 0,
  },
  latency: { concurrentJobs: 1 },
};

// It commits asynchronously, as our workers do.
const pgPool = new Pool({
  host,
  port,
  user: "postgres",
  database: "postgres",
  max: 26,
  options: "-c synchronous_commit=off",
});
pgPool.on("error", console.error);
pgPool.on("connect", (client) => client.on("error", console.error));

async function see(key) {
  const began = (performance.timeOrigin + performance.now()) / 1000;
  await pgPool.query({
    name: "see",
    text: "INSERT INTO seen VALUES ($1, to_timestamp($2))",
    values: [key, began],
  });
}

const events = new EventEmitter();
events.once("pool:listen:success", () => console.log("ready"));

run({
  pgPool,
  events,
  taskList: { see },
  parsedCronItems: [],
  logger: new Logger(() => (level, message) => {
    if (level === "error") console.error(message);
  }),
  preset: { worker: tuning[goal] },
});
