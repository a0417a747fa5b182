// mysql2's default pool, in autocommit, with bursts of requests that leave some connections idle.
const { setTimeout: sleep } = require("node:timers/promises");
const mysql = require("mysql2/promise");

const [host, port, seconds] = process.argv.slice(2);
const { APP_USER: user, APP_PASSWORD: password } = process.env;
const pool = mysql.createPool({ host, port: Number(port), user, password, database: "app" });
const driver = `Node ${process.versions.node}, mysql2 ${require("mysql2/package.json").version}`;
const report = { driver, acknowledged: 0, errors: [], slowest_ms: 0 };

async function request() {
  const timed = report.acknowledged > 0;
  const began = performance.now();
  try {
    await pool.execute("INSERT INTO orders (node) VALUES (whoami())");
    if (++report.acknowledged === 1) console.log("ready");
  } catch (error) {
    report.errors.push(String(error));
  }
  if (timed) report.slowest_ms = Math.max(report.slowest_ms, Math.round(performance.now() - began));
}

async function main() {
  let end = performance.now() + 1000 * seconds;
  process.stdin.on("end", () => (end = 0)).resume();
  while (performance.now() < end) {
    await Promise.all(Array.from({ length: 1 + Math.floor(Math.random() ** 3 * 8) }, request));
    await sleep(150);
  }
  console.log(JSON.stringify(report));
  process.stdin.destroy();
  await pool.end();
}

main();
