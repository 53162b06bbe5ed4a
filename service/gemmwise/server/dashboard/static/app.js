// The frame: navigation, theme and token, around the view that the URL names.

import { render } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { get, token, useQuery } from "./lib/api.js";
import { html } from "./lib/html.js";
import { pick, QUESTION_FIELDS } from "./lib/question.js";
import { linkTo, route } from "./lib/route.js";
import { useSetting } from "./lib/setting.js";
import { dark, toggleTheme } from "./lib/theme.js";
import { TokenForm } from "./lib/token-form.js";
import { Failure, Loaded } from "./lib/widgets.js";
import { Accuracy } from "./views/accuracy/accuracy.js";
import { Explore } from "./views/explore/explore.js";
import { Fleet } from "./views/fleet.js";
import { Sweep } from "./views/sweep/sweep.js";
import { Workload } from "./views/workload/workload.js";

const VIEWS = {
  explore: ["Explore", Explore],
  sweep: ["Sweep", Sweep],
  workload: ["Workload", Workload],
  accuracy: ["Accuracy", Accuracy],
  fleet: ["Fleet", Fleet],
};
/** Each view's inputs as it was last seen, so that a pasted workload outlasts a look elsewhere. */
const remembered = {};

function viewLink(name, params) {
  const before = remembered[name] ?? {};
  if (name === "workload" && name in remembered) return linkTo(name, before);
  const isSameQuestion = QUESTION_FIELDS.every((field) => before[field] === params[field]);
  return linkTo(name, isSameQuestion ? before : pick(params, QUESTION_FIELDS));
}

async function readCatalog(signal) {
  const [{ gpus }, { backends }] = await Promise.all([
    get("v1/gpus", {}, signal),
    get("v1/backends", {}, signal),
  ]);
  return { gpus, backends };
}

function Header({ view, params }) {
  const isDark = useSetting(dark);
  const hasToken = Boolean(useSetting(token));
  remembered[view] = params;
  return html`<header>
    <a class="brand" href="#/explore"><img src="static/icon.svg" alt="" />Gemmwise</a>
    <nav aria-label="Views">
      ${Object.entries(VIEWS).map(
        ([name, [title]]) =>
          html`<a href=${viewLink(name, params)} aria-current=${name === view ? "page" : undefined}
            >${title}</a
          >`,
      )}
    </nav>
    <div class="tools">
      <a href="docs">API</a>
      ${hasToken && html`<button onClick=${() => token.set("")}>Forget token</button>`}
      <button onClick=${toggleTheme}>${isDark ? "Light" : "Dark"} theme</button>
    </div>
  </header>`;
}

function Page({ view, params }) {
  const catalog = useQuery(readCatalog, []);
  const [fault, forgetFault] = useErrorBoundary();
  useEffect(() => fault && forgetFault(), [params]);
  if (fault) return html`<${Failure} error=${fault} />`;
  if ([401, 403].includes(catalog.error?.status)) {
    return html`<${TokenForm} refusal=${catalog.error} />`;
  }
  const View = VIEWS[view][1];
  return html`<${Loaded} query=${catalog}>
    ${(data) => html`<${View} catalog=${data} params=${params} />`}
  <//>`;
}

function App() {
  const { view: named, params } = useSetting(route);
  const view = Object.hasOwn(VIEWS, named) ? named : "explore";
  const main = useRef();
  useEffect(() => void (document.title = `${VIEWS[view][0]} · Gemmwise`), [view]);
  return html`
    <button class="skip" onClick=${() => main.current.focus()}>Skip to the view</button>
    <${Header} view=${view} params=${params} />
    <main ref=${main} tabindex="-1">
      <h1 class="unseen">${VIEWS[view][0]}</h1>
      <${Page} key=${useSetting(token)} view=${view} params=${params} />
    </main>
  `;
}

render(html`<${App} />`, document.getElementById("app"));
