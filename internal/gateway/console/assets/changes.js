// The staged workspaces that have changes.

import { h } from "/dom.js";
import { badge, heading, loading, section, whose } from "/parts.js";

// followStages keeps the stages that are wanted, each with its outline. One in which
// files were only touched has no change, and is left out.
export function followStages(page, wanted = () => true) {
  const found = { all: [], done: false };
  page.load(async () => {
    const stages = (await page.get("stages")).filter(wanted);
    for (const stage of stages) {
      try {
        if (stage.driven) stage.outline = await page.get(`stages/${stage.id}`, { summary: "" });
      } catch (error) {
        if (!error.status) throw error;
        Object.assign(stage, { outline: found.all.find(({ id }) => id === stage.id)?.outline, trouble: error.message });
      }
      const { added, changed, deleted, modes } = stage.outline?.counts ?? {};
      stage.changed = added + changed + deleted + modes !== 0;
      if (!found.done) found.all = stages.filter((one) => one.changed);
      page.show();
    }
    Object.assign(found, { all: stages.filter((one) => one.changed), done: true });
  }, { when: "record", rest: 3000 });
  return found;
}

export const stageList = (stages) => h("ul.items", stages.map((stage) => h("li.line", { key: stage.id },
  h("div.what", h("code", stage.workspace), h("p", whose(stage)),
    h("p.muted", stage.outline?.summary ?? stage.trouble ?? "Something was written there. Your role does not open it.")),
  stage.outline?.counts.risky > 0 && badge("risky", "bad"),
  stage.driven && h("a.button", { href: `#/stage/${stage.id}` }, "Review"))));

export default function changes(page) {
  const stages = followStages(page);
  page.content = () => [
    heading("Changes", h("span.muted", "What sessions wrote in staged workspaces, and the real folders do not have yet.")),
    section("stages", null, stages.all.length ? stageList(stages.all) : stages.done ? h("p.empty", "No changes are staged.") : loading(page)),
  ];
}
