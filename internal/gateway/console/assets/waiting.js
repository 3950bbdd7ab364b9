// What waits for a person. An answer goes back with the digest of what was drawn.

import { h, toast } from "/dom.js";
import { act, service } from "/service.js";
import { duration } from "/format.js";
import { badge, factList, heading, loading, section, storyOf, toCopy } from "/parts.js";
import { followStages, stageList } from "/changes.js";

// A click does not approve just after the list has moved or the window has appeared: it
// was meant for what was under the pointer before, which may have been another page.
const settling = 500;
let moved = performance.now();
const move = () => (moved = performance.now());
addEventListener("focus", move);
document.addEventListener("visibilitychange", move);

const keyOf = (question) => `${question.id} ${question.digest}`;

export default function waiting(page) {
  let queue;
  const stages = followStages(page);
  const reload = page.load(async () => {
    const next = await page.get("waiting"), was = queue?.questions ?? [];
    const shifted = was.some((question, i) => !next.questions[i] || keyOf(question) !== keyOf(next.questions[i]));
    const displaces = queue && next.questions.length > was.length && queue.others.length + stages.all.length > 0;
    if ((shifted && next.questions.length) || displaces) move();
    queue = next;
  }, { when: "pulse" });

  async function approve(event, question, length) {
    if (event.detail > 0 && performance.now() - moved < settling) return toast("The page has just changed. Look again, then approve.", "bad");
    await act(`waiting/${question.id}/approve`, { digest: question.digest, for: length }, "Approved.");
    reload();
  }

  async function deny(question) {
    await act(`waiting/${question.id}/deny`, {}, "Denied.");
    reload();
  }

  function answers(question) {
    const { acts, role } = service.visitor, inTerminal = h("code.settle", `supervisor approvals approve ${question.id}`);
    if (!acts) return h("p.muted", role === "auditor" ? "Your role answers nothing." : ["This sign-in can only read. In a terminal: ", inTerminal]);
    const yes = (name, length, kind = "button") => h(kind, { "data-for": length, onclick: (event) => approve(event, question, length) }, name);
    return h("div.actions",
      !question.digest ? h("p.muted", "It is too long to show whole, so approve it in a terminal: ", inTerminal)
        : !question.may_approve ? h("p.muted", "Another person must approve this.")
          : [yes("Approve", "", "button.primary"), question.address && yes("For an hour", "1h"), question.session && yes("For this session", "session")],
      question.may_deny && h("button.danger", { key: "deny", onclick: () => deny(question) }, "Deny"));
  }

  const card = (question) => h("section.card.question", { key: keyOf(question), "data-id": question.id },
    h("div.heading", badge(question.address ? "connection" : "command", "wait"),
      h("span.left", { class: question.left < 30 && "bad" }, `${duration(question.left)} left`)),
    question.content && h("pre.output", { "aria-label": "What would be written" }, question.content),
    factList([
      { name: "person", value: question.person }, { name: "from", value: `${question.channel}:${question.sender}` }, { name: "agent", value: question.agent },
      { name: "session", value: question.session && h("a", { href: storyOf(question) }, question.session) },
      { name: "started by", value: question.parents.length > 0 && h("ol.parents", question.parents.map((command) => h("li", h("code", command)))) },
      ...question.facts, question.address && { name: "command", value: h("code", question.command) },
    ]),
    // It comes last, so that nothing can push it away from the buttons.
    h("pre.subject", question.address || question.command),
    answers(question));

  page.content = () => [
    heading("Waiting"),
    !queue ? loading(page) : [
      queue.questions.map(card),
      queue.questions.length + queue.others.length + stages.all.length === 0 && h("p.card.empty", "Nothing waits for you."),
      stages.all.length > 0 && section("staged", h("h2", "Changes to review"), stageList(stages.all)),
      queue.others.length > 0 && section("others", [h("h2", "To settle in a terminal"), h("span.muted", "These change who may do what, so no browser can.")],
        h("ul.items", queue.others.map(({ kind, id, summary, command }) =>
          h("li", { key: `${kind} ${id}` }, h("p", badge(kind, "wait"), " ", summary), toCopy(command))))),
    ],
  ];
}
