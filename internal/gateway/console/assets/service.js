// The way to the service, and what is known of it.

import { toast } from "/dom.js";

export const service = {
  state: "connecting", // or "live", "disconnected", "signed out"
  since: undefined, // when it was last heard from
  head: { seq: 0, hash: "" },
  lost: 0, // a record that the log had, and has no more
  waiting: 0,
  visitor: {},
  chain: undefined,
};

// inFlight ends the requests of a connection that went dead, which would block new ones.
let inFlight = new AbortController();

async function send(path, params, options = {}, key = localStorage.getItem("key")) {
  const response = await fetch(`/api/${path}?${new URLSearchParams(params)}`, { ...options, headers: { "X-Console-Key": key } });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response.json();
}

export const get = (path, params = {}, signal) => send(path, params, { signal: AbortSignal.any([inFlight.signal, signal].filter(Boolean)) });

// act asks for a change, and says how it went. It returns undefined if it failed.
export async function act(path, body, done) {
  try {
    const result = await send(path, {}, { method: "POST", body: JSON.stringify(body) });
    toast(typeof done === "function" ? done(result) : done);
    return result;
  } catch (error) {
    toast(error.status ? error.message : "The service did not answer, so this may or may not have been done.", "bad");
  }
}

const patience = 3000;

// adoptKey keeps a key only if it works, so that no address can sign the browser out.
export async function adoptKey(key) {
  try {
    await send("pulse", {}, {}, key);
    localStorage.setItem("key", key);
  } catch {
    // The key that was there stays.
  }
}

// pulse brings `service` up to date, and returns what happened: "back", "lost", "record" or "".
export async function pulse() {
  const was = service.state;
  try {
    const { head, waiting, visitor } = await send("pulse", { seq: service.head.seq, hash: service.head.hash }, { signal: AbortSignal.timeout(patience) });
    const grew = head.hash !== service.head.hash;
    if (head.lost) service.lost = service.head.seq;
    Object.assign(service, { state: "live", since: new Date(), head, waiting, visitor });
    return head.lost ? "lost" : was !== "live" ? "back" : grew ? "record" : "";
  } catch (error) {
    service.state = error.status === 401 ? "signed out" : "disconnected";
    service.trouble = error.status ? error.message : "";
    inFlight.abort();
    inFlight = new AbortController();
    return "";
  }
}
