// The URL's fragment holds the view and all its inputs, so that any state can be shared.

import { setting } from "./setting.js";

function read(fragment) {
  const [, view = "", query = ""] = /^#\/([^?]*)\??(.*)$/s.exec(fragment) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = setting(read(location.hash));
addEventListener("hashchange", () => route.set(read(location.hash)));

export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== null);
  return String(new URLSearchParams(given));
}

export function linkTo(view, params = {}) {
  const query = queryOf(params);
  return `#/${view}${query && "?"}${query}`;
}

/** Change some inputs of the current view. Each keystroke must not become a step back. */
export function change(params) {
  const { view, params: before } = route.get();
  const link = linkTo(view || "explore", { ...before, ...params });
  history.replaceState(null, "", link);
  route.set(read(link));
}
