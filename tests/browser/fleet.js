// Real nodes on loopback, in a folder of their own.

import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const PROGRAM = resolve(process.env.OUTSTATION ?? "../../target/debug/outstation");
const PATIENCE_MS = 40_000;

export async function eventually(look) {
  for (const began = Date.now(); ; await pause(25)) {
    try {
      return await look();
    } catch (error) {
      if (Date.now() - began > PATIENCE_MS) throw error;
    }
  }
}

async function bound() {
  const socket = createSocket("udp4").bind(0, "127.0.0.1");
  await once(socket, "listening");
  return socket;
}

export class Fleet {
  folder = mkdtempSync(join(tmpdir(), "outstation-browser-"));
  #sockets = [];
  #agents = {};
  // An address of its own, so that a fixed port is free.
  #host = `127.${1 + (process.pid % 250)}.${(process.pid >> 8) % 250}.1`;

  // It does not block, or the links would stand still.
  async run(node, ...words) {
    const child = spawn(PROGRAM, ["--data", node, ...words], { cwd: this.folder });
    const [[status], out, complaint] = await Promise.all([once(child, "close"), child.stdout.toArray(), child.stderr.toArray()]);
    if (status !== 0) throw new Error(`${words.join(" ")}: ${complaint.join("")}`);
    return out.join("").trim();
  }

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  async #start(node) {
    appendFileSync(join(this.folder, node, "node.toml"), "http = '127.0.0.1:0'\n");
    const env = { ...process.env, TMPDIR: this.folder };
    this.#agents[node] = spawn(PROGRAM, ["--data", node, "agent"], { cwd: this.folder, stdio: "ignore", env });
    await eventually(() => this.run(node, "status"));
  }

  signal(node, name) {
    this.#agents[node].kill(name);
  }

  async hub() {
    await this.run("hub", "init", "--name", "hub", "--site", "head-office", "--listen", `${this.#host}:17400`);
    await this.#start("hub");
  }

  // Returns its link, which passes UDP while it is up.
  async edge(name) {
    const [near, far] = await Promise.all([bound(), bound()]);
    const link = { isUp: true };
    let dialer;
    near.on("message", (packet, from) => {
      dialer = from;
      if (link.isUp) far.send(packet, 17400, this.#host);
    });
    far.on("message", (packet) => link.isUp && near.send(packet, dialer.port, dialer.address));
    this.#sockets.push(near, far);
    const token = await this.run("hub", "invite", name, "--site", name);
    await this.run(name, "join", token, "--peer", `127.0.0.1:${near.address().port}`);
    await this.#start(name);
    await this.run(name, "sync");
    return link;
  }

  // Runners and jobs have detached, and are known by the folder in their environment.
  async close() {
    this.#sockets.forEach((socket) => socket.close());
    await eventually(() => {
      const left = readdirSync("/proc").filter((pid) => {
        try {
          return readFileSync(`/proc/${pid}/environ`, "latin1").split("\0").includes(`TMPDIR=${this.folder}`);
        } catch {
          return false;
        }
      });
      left.forEach((pid) => process.kill(Number(pid), "SIGKILL"));
      if (left.length > 0) throw new Error(`${left} are still alive`);
    });
    rmSync(this.folder, { recursive: true });
  }
}
