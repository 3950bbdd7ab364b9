// The frame around the views, and the choice of one by the address.

import { $, draw, h } from "/dom.js";
import { act, adoptKey, get, pulse, service } from "/service.js";
import { Job, Page } from "/page.js";
import { clock, number } from "/format.js";
import changes from "/changes.js";
import denials from "/denials.js";
import log from "/log.js";
import now from "/now.js";
import record from "/record.js";
import stage from "/stage.js";
import story from "/story.js";
import waiting from "/waiting.js";

const views = new Map(Object.entries({ now, waiting, changes, stage, denials, log, record, story }));
const tabs = { now: "Now", waiting: "Waiting", changes: "Changes", denials: "Denials", log: "Log" };
const tabOf = { stage: "changes", record: "log", story: "log" };

let page;

function drawFrame() {
  const { state, visitor, chain } = service, current = tabOf[page?.view] ?? page?.view;
  document.title = `${service.waiting ? `(${service.waiting}) ` : ""}${tabs[current] ?? "Console"} · agent-supervisor`;
  document.body.dataset.state = state;
  draw($("bar"),
    h("a.brand", { href: "#/now" }, h("img", { src: "/icon.svg", alt: "", width: 24, height: 24 }), h("span", "agent-supervisor")),
    h("nav", { "aria-label": "Views" }, Object.entries(tabs).map(([view, name]) =>
      h("a", { href: `#/${view}`, "aria-current": view === current && "page" }, name, view === "waiting" && service.waiting > 0 && h("span.count", service.waiting)))),
    h("div.standing",
      visitor.reads_all && drawChain(chain),
      h("span.light", { key: "state", id: "state", class: state === "live" ? "good" : state === "connecting" ? "" : "bad" }, state),
      visitor.name && h("details.me", h("summary", { id: "visitor" }, visitor.acts ? visitor.role : "read-only"), h("div",
        h("p", `Signed in as ${visitor.name}, with the role ${visitor.role}.`),
        !visitor.acts && visitor.role !== "auditor" && h("p", "To approve, stop or apply here, get a link with ", h("code", "supervisor console --act")),
        h("button", { onclick: signOut }, "Sign out")))));
  draw($("alarms"),
    state === "disconnected" && h("p.notice.bad", { key: state }, service.trouble || [
      `The service does not answer, so this page shows ${service.since ? `how things were at ${clock(service.since)}` : "nothing"}. It keeps trying. `,
      "After a restart, get a new link with ", h("code", "supervisor console")]),
    state === "signed out" && h("p.notice.bad", { key: state }, "You are not signed in. Get a link with ", h("code", "supervisor console")),
    service.lost > 0 && h("p.notice.bad", { key: "lost" },
      `The log became shorter: record ${number(service.lost)} was there a moment ago, and is gone or changed. New records go on.`),
    chain?.problem && h("p.notice.bad", { key: "chain" }, "The chain is broken: ",
      chain.problem.seq ? h("a", { href: `#/record/${chain.problem.seq}` }, chain.problem.reason) : chain.problem.reason));
}

function drawChain(chain) {
  const about = { key: "chain", id: "chain" };
  if (chain?.problem?.seq) return h("a.light.bad", { ...about, href: `#/record/${chain.problem.seq}` }, "Chain broken");
  const title = chain?.ok ? `${number(chain.records)} records, ${chain.signed ? `signed up to ${number(chain.signed)}` : "not signed yet"}` : chain?.trouble;
  return h("button.light", { ...about, class: chain && (chain.ok ? "good" : "bad"), title: `${title ?? "The log is being read"}. Press to verify again.`, onclick: verifyAgain },
    !chain ? "Verifying…" : chain.ok ? "Chain intact" : chain.trouble ? "Not verified" : "Chain broken");
}

const verify = new Job(async () => {
  if (!service.visitor.reads_all) return;
  service.chain = await get("chain").catch((error) => (error.status > 401 ? { trouble: error.message } : service.chain));
  drawFrame();
  page?.show();
}, 15000);

function verifyAgain() {
  service.chain = undefined;
  drawFrame();
  verify.run();
}

async function signOut() {
  if (await act("sign-out", {}, "Signed out.")) {
    localStorage.removeItem("key");
    location.replace("/");
  }
}

async function route(event) {
  // Signing in leaves the key in the address, where it must not stay.
  if (location.hash.startsWith("#key=")) {
    const key = location.hash.slice("#key=".length);
    history.replaceState(null, "", event?.oldURL ?? "/");
    await adoptKey(key);
    if (page) return;
  }
  const [, name, id = "", query = ""] = location.hash.match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s) ?? [];
  const view = name || "now", moved = page && (page.view !== view || page.id !== id);
  page?.close();
  page = new Page(view, id, Object.fromEntries(new URLSearchParams(query)));
  if (views.has(view) && /^[\w-]*$/.test(id)) views.get(view)(page);
  else page.content = () => h("p.empty", "There is no such view. ", h("a", { href: "#/now" }, "See what is running."));
  page.show();
  drawFrame();
  if (moved) {
    scrollTo(0, 0);
    $("view").focus({ preventScroll: true });
  }
  if (searching) $("search")?.focus();
  searching = false;
}

async function beat() {
  const news = await pulse();
  if (news === "lost" || news === "back") verify.run();
  else if (service.state === "live" && !document.hidden) verify.soon();
  if (news === "lost") await route();
  drawFrame();
  page.hear(news);
  if (news === "back") page.show();
  setTimeout(beat, 1000);
}

let searching = false;
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select, dialog *") || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  searching = !$("search");
  if (searching) location.hash = "#/log";
  else $("search").focus();
});
addEventListener("resize", () => page?.show());
addEventListener("hashchange", route);
await route();
beat();
