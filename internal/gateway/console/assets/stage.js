// One stage's diff. It stays as it was read until the reader asks again, since what is
// applied is bound to it.

import { confirm, h } from "/dom.js";
import { act, service } from "/service.js";
import { counted } from "/format.js";
import { badge, factList, heading, loading, section, whose } from "/parts.js";

const tones = { added: "good", deleted: "bad", changed: "", mode: "" };

// openLines is how many lines are drawn at first. Other patches wait to be opened.
const openLines = 4000;

function patch(text) {
  let old = 0, next = 0;
  const line = (tone, left, right, content) => h("div", { class: tone, "data-old": left, "data-new": right }, h("span", content));
  return h("div.patch", text.replace(/\n$/, "").split("\n").map((content) => {
    const hunk = content.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [old, next] = [+hunk[1], +hunk[2]];
    if (content[0] === "+") return line("added", "", next++, content);
    if (content[0] === "-") return line("removed", old++, "", content);
    return content[0] === " " ? line("", old++, next++, content) : line("hunk", "", "", content);
  }));
}

export default function stage(page) {
  let diff, chosen, opened;

  // choose keeps to what the service accepts. A path stands for all beneath it and for
  // the other side of its move, so it is chosen with those or not at all.
  function choose(i, on) {
    if (chosen.has(i) === on) return;
    chosen[on ? "add" : "delete"](i);
    const { parent, twin, beneath } = diff.files[i];
    for (const other of on ? [twin, ...beneath] : [twin, parent]) if (other >= 0) choose(other, on);
  }

  function chooseAll(indexes, on) {
    for (const i of indexes) {
      choose(i, on);
      if (!on) chooseAll(diff.files[i].beneath, on);
    }
  }

  const reload = page.load(async () => {
    diff = await page.get(`stages/${page.id}`);
    diff.files.forEach((file, i) => Object.assign(file, { i, beneath: [] }));
    for (const file of diff.files) diff.files[file.parent]?.beneath.push(file.i);
    [chosen, opened] = [new Set(diff.files.keys()), new Set()];
    for (const file of diff.files) if (file.risk || file.conflict || file.unseen) choose(file.i, false);
    let room = openLines;
    for (const file of riskyFirst(diff.files)) if ((room -= file.patch.split("\n").length) >= 0) opened.add(file.i);
  });

  async function settle(verb) {
    const files = diff.files.filter((file) => chosen.has(file.i)), { review } = diff, risky = files.filter((file) => file.risk);
    const details = verb === "Apply"
      ? [h("p", "They will be written to ", h("code", diff.workspace)), risky.map((file) => h("p.notice.bad", h("code", file.name), `: ${file.risk}`))]
      : h("p", "The session's versions will be lost.");
    if (!(await confirm(`${verb} ${counted(files.length, "change")}?`, verb, details))) return;
    await act(`stages/${page.id}/${verb.toLowerCase()}`, { review, paths: files.map((file) => file.path) },
      ({ summary, held }) => [summary, ...held.map(({ name, value }) => `${name} stays staged: ${value}`)].join("\n"));
    reload();
  }

  const box = (key, files, label) => service.visitor.acts && h("input", {
    key, type: "checkbox", "aria-label": label, checked: files.every((file) => chosen.has(file.i)),
    onchange: ({ target }) => {
      chooseAll(files.map((file) => file.i), target.checked);
      page.show();
    },
  });

  function drawFile(file) {
    const toggle = () => {
      if (!opened.delete(file.i)) opened.add(file.i);
      page.show();
    };
    return h("section.card.file", { key: `${diff.review} ${file.i}`, class: file.risk && "risky" },
      h("div.line", h("label.what", box("box", [file], `Choose ${file.name}`), h("code", file.name, file.folder && "/")),
        file.risk && badge("risky", "bad"), file.conflict && badge("conflict", "wait"), badge(file.action, tones[file.action]),
        file.patch && h("button", { "aria-expanded": String(opened.has(file.i)), onclick: toggle }, opened.has(file.i) ? "Hide" : "Show")),
      file.risk && h("p.bad", file.risk), file.conflict && h("p.wait", file.conflict), file.notes.map((note) => h("p.muted", note)),
      file.patch && opened.has(file.i) && patch(file.patch));
  }

  function drawDiff() {
    const inGit = (file) => file.git_data && !file.risk && !file.conflict, git = diff.files.filter(inGit);
    // A new folder comes with the files in it.
    const files = diff.files.filter((file) => !inGit(file) && !(file.folder && file.action === "added" && file.beneath.length && !file.risk && !file.conflict));
    return [
      h("div.card.line.settling", { key: "bar" },
        h("label.what", box("all", diff.files, "Choose all"), h("b", { id: "summary" }, diff.summary)),
        h("button", { onclick: reload }, "Read again"),
        service.visitor.acts && [
          h("button.danger", { id: "discard", disabled: !chosen.size, onclick: () => settle("Discard") }, "Discard"),
          h("button.primary", { id: "apply", disabled: !chosen.size, onclick: () => settle("Apply") }, `Apply ${counted(chosen.size, "change")}`)]),
      !service.visitor.acts && h("p.muted", { key: "how" }, "This sign-in can only read. In a terminal: ", h("code", `supervisor workspace apply --session ${diff.id}`)),
      riskyFirst(files).map(drawFile),
      git.length + diff.git.length > 0 && h("section.card.file", { key: "git" },
        h("div.line", h("label.what", git.length > 0 && box("box", git, "Choose git's data"), h("b", "Git's data")), badge(counted(git.length, "file"))),
        diff.git.map((line) => [h("p", h("code", line.text), line.risk && h("span.bad", ` ${line.risk}`)), line.patch && patch(line.patch)])),
      diff.skipped.length > 0 && section("skipped", h("h2", "Never applied"), factList(diff.skipped)),
    ];
  }

  page.content = () => [
    heading(diff ? ["Changes to ", h("code", diff.workspace)] : "Changes", diff && whose(diff)),
    !diff ? loading(page) : diff.files.length ? drawDiff() : h("p.card.empty", "No changes are staged here."),
  ];
}

const riskyFirst = (files) => [...files.filter((file) => file.risk), ...files.filter((file) => !file.risk)];
