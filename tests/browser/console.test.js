// The console in Chromium, which is found on the PATH or in $CHROMIUM. With $SCREENSHOTS, each page is saved there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { eventually, Fleet } from "./fleet.js";

const SHOPS = ["bergen", "oslo", "tromso"];
const ODD_NAME = "<script>";

async function shoot(page, name) {
  const folder = process.env.SCREENSHOTS;
  for (const colorScheme of folder ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(folder, `${name}-${colorScheme}.png`), fullPage: true });
  }
}

async function launch(t) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking"] });
  t.after(() => browser.close());
  return browser;
}

async function setUp(fleet) {
  await fleet.hub();
  const links = {};
  let rows = "name,type,parent,node,address\n";
  for (const shop of SHOPS) {
    links[shop] = await fleet.edge(shop);
    rows += `${shop}-shop,shop,,${shop},\n` + [1, 2].map((n) => `${shop}-till-${n},till,${shop}-shop,,10.0.0.${n}\n`).join("");
  }
  fleet.write("targets.csv", `${rows}${ODD_NAME},kiosk,,,<img src=x onerror=alert(1)>\n`);
  fleet.write("shops.yaml", readFileSync("shops.yaml"));
  await fleet.run("hub", "import", "targets", "targets.csv");
  await fleet.run("hub", "apply", "shops.yaml");
  await fleet.run("hub", "user", "add", "manager", "--role", "approver", "--site", "bergen", "--out", "manager.json");
  return links;
}

test("a run that is started at the hub is approved at a cut-off site, and the hub's page catches up", async (t) => {
  const fleet = new Fleet();
  t.after(() => fleet.close());
  const links = await setUp(fleet);
  const browser = await launch(t);
  const troubles = [];
  const open = async (url, viewport) => {
    const page = await browser.newPage({ viewport });
    page.on("pageerror", (error) => troubles.push(error.message));
    page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : troubles.push(dialog.message())));
    page.on("console", (message) => message.text().includes("Content Security Policy") && troubles.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || troubles.push(request.url()));
    await page.goto(url);
    return page;
  };
  const go = (page, name) => page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click();

  // An operator starts the run, with the keyboard alone.
  const hub = await open(await fleet.run("hub", "console"), { width: 1280, height: 800 });
  await hub.getByText("4 of 4").waitFor();
  const press = async (name) => {
    await hub.getByText(name, { exact: true }).first().waitFor();
    for (let stops = 0; (await hub.evaluate(() => document.activeElement.textContent)) !== name; stops++) {
      assert(stops < 40, `the keyboard does not reach ${name}`);
      await hub.keyboard.press("Tab");
    }
    await Promise.all([hub.waitForEvent("load"), hub.keyboard.press("Enter")]);
  };
  for (const name of ["Runs", "Start a run", "patch-tills"]) await press(name);
  await hub.getByRole("combobox").selectOption("shops");
  await hub.getByLabel("version").fill("2.2");
  // What has been typed outlasts an update of the page.
  await Promise.all([hub.waitForResponse((it) => it.url().includes("/start")), fleet.run("hub", "disable", "target", ODD_NAME)]);
  await shoot(hub, "start");
  await press("Start");
  await hub.locator("#graph .step.awaiting_approval").waitFor();
  await hub.evaluate(() => (window.wasNotReloaded = true));

  // The shop's manager signs in and answers on a phone, with the link down.
  links.bergen.isUp = false;
  const phone = await open(new URL(await fleet.run("bergen", "console")).origin, { width: 390, height: 700 });
  await phone.locator("#credential").setInputFiles(join(fleet.folder, "targets.csv"));
  await phone.getByText("This is not a credential file").waitFor();
  await shoot(phone, "sign-in");
  await phone.locator("#credential").setInputFiles(join(fleet.folder, "manager.json"));
  await phone.getByText("The tills go down for five minutes").waitFor();
  assert(await phone.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await shoot(phone, "approvals");
  await phone.getByRole("button", { name: "Go ahead" }).click();
  await phone.getByText("Nothing waits for an answer").waitFor();
  await go(phone, "Runs");
  await phone.locator("#runs .pill.completed").waitFor();
  assert.equal(await hub.locator("#assignments .cell.completed").count(), 3);

  links.bergen.isUp = true;
  await hub.locator("#waves").getByText("1 of 1 succeeded").waitFor();
  await hub.locator("#graph").getByText("2 of 3 awaiting approval", { exact: true }).waitFor();
  await hub.locator("#requests").getByText("manager").waitFor();
  assert(await hub.evaluate(() => window.wasNotReloaded));
  await shoot(hub, "run");
  const run = hub.url();

  await hub.getByTitle("install: completed").first().click();
  await hub.locator(".log").getByText("installing 2.2 on bergen-till-1").waitFor();
  await shoot(hub, "assignment");
  await hub.goto(run);
  await hub.getByRole("button", { name: "Cancel" }).click();
  await hub.locator("#state").getByText("cancelled").waitFor();
  await hub.getByRole("button", { name: "Retry" }).click();
  await hub.locator("#graph .step.awaiting_approval").waitFor();

  await go(hub, "Targets");
  await hub.getByRole("rowheader", { name: ODD_NAME }).waitFor();
  await hub.getByText("<img src=x onerror=alert(1)>").waitFor();
  assert.equal(await hub.locator("main script, main img").count(), 0);
  await shoot(hub, "targets");

  await go(hub, "Scale sets");
  await hub.getByRole("link", { name: "workers" }).click();
  await hub.getByLabel("Capacity").fill("2");
  await hub.getByRole("button", { name: "Scale" }).click();
  await hub.getByText("2 of 2").waitFor();
  await shoot(hub, "scaleset");

  links.tromso.isUp = false;
  for (const [name, text] of [["Services", "Held by"], ["Audit", "manager"], ["Runs", "patch-tills"], ["Approvals", "oslo-shop"], ["Fleet", "oslo"]]) {
    await go(hub, name);
    await hub.locator("main").getByText(text).first().waitFor();
    await shoot(hub, `all-${name.toLowerCase()}`);
  }
  assert.deepEqual(troubles, []);

  const headers = { Authorization: `Bearer ${await fleet.run("hub", "token", "add", "prometheus", "--read-only")}` };
  const metrics = await (await fetch(new URL("/metrics", hub.url()), { headers })).text();
  assert.match(metrics, /outstation_scaleset_capacity\{.*\} 2/);
  execFileSync("promtool", ["check", "metrics"], { input: metrics });
});

test("long names, long runs, lines in parameters and a silent node leave the pages usable", async (t) => {
  const fleet = new Fleet();
  t.after(() => fleet.close());
  await fleet.hub();
  const long = "Wide".repeat(30);
  const steps = Array.from({ length: 40 }, (_, n) => ({ name: `s${n}`, run: `exit ${Number(n === 35)}`, retry: { attempts: 1 }, needs: n ? [`s${n - 1}`] : [] }));
  const show = String.raw`printf '10%%\r100%%\033[?25h\n'; printf %s "$OUTSTATION_PARAM_HOSTS" | tr '\r\n' RN`;
  const documents = [
    { kind: "target", name: long, type: "shop" },
    { kind: "workflow", name: "chain", steps },
    { kind: "workflow", name: `show-${long}`, params: { hosts: "a\nb" }, steps: [{ name: long, run: show }] },
    { kind: "task", name: "talk", run: "seq 500000" },
    { kind: "workflow", name: "ask", steps: ["first", "second"].map((name) => ({ name, approval: name })) },
  ];
  fleet.write("all.yaml", documents.map((it) => JSON.stringify(it)).join("\n---\n"));
  await fleet.run("hub", "apply", "all.yaml");
  const page = await (await launch(t)).newPage({ viewport: { width: 1280, height: 800 } });
  await page.goto(await fleet.run("hub", "console"));
  const visit = (path) => page.goto(new URL(path, page.url()).href);
  const overflows = () => page.evaluate(() => [...document.querySelectorAll(".scroll")].some((it) => it.scrollWidth > it.clientWidth));

  await visit(`/start?workflow=show-${long}&targets=${long}`);
  await page.getByRole("button", { name: "Start" }).click();
  await page.locator(".cell.completed").waitFor();
  assert(!(await overflows()));
  await page.locator(".cell.completed").click();
  await page.locator(".log").getByText("aNb").waitFor();
  assert.equal(await page.locator(".log").textContent(), "100%\naNb");

  const talk = await fleet.run("hub", "run", "talk", "--detach");
  const { assignments } = JSON.parse(await fleet.run("hub", "wait", talk, "--json"));
  let fetchedBytes = 0;
  page.on("response", (it) => (fetchedBytes += it.url().includes("/log?") ? Number(it.headers()["content-length"]) : 0));
  await visit(`/assignments/${assignments[0].id}`);
  await page.waitForFunction(() => document.querySelector(".log")?.textContent?.endsWith("\n500000\n"));
  await page.getByText("This is the end of the output").waitFor();
  assert.equal(fetchedBytes, 1 << 20);

  await visit(`/runs/${await fleet.run("hub", "run", "chain", "--detach")}`);
  await page.locator("#failure").getByText("s35 on hub").waitFor();
  assert((await page.locator(".step.failed").boundingBox()).x < 800);
  assert.equal(await page.locator(".cell.failed").count(), 1);
  await page.getByRole("navigation", { name: "Pages of assignments" }).getByRole("link", { name: "Next" }).click();
  await page.waitForURL(/offset=25#assignments$/);

  // The second question moves to where the first was, and a press there does not answer it.
  await fleet.run("hub", "run", "ask", "--detach");
  await visit("/approvals");
  await page.getByRole("button", { name: "Approve" }).nth(1).click({ trial: true });
  const first = await page.locator(".approval").first().getAttribute("id");
  const takesPresses = page.evaluate(
    (id) =>
      new Promise((resolve) => {
        const look = () => (document.getElementById(id) ? setTimeout(look) : resolve(getComputedStyle(document.querySelector(".answers button")).pointerEvents));
        look();
      }),
    first,
  );
  await fleet.run("hub", "approve", first.replace("approval-", ""));
  assert.equal(await takesPresses, "none");

  // An agent that falls silent, and closes nothing.
  await page.clock.install();
  await visit("/runs");
  assert(!(await overflows()));
  fleet.signal("hub", "SIGSTOP");
  await eventually(async () => {
    await page.clock.fastForward(20_000);
    assert(await page.getByText("Not live").isVisible());
  });
  fleet.signal("hub", "SIGCONT");
  await page.getByText("Not live").waitFor({ state: "hidden" });
});
