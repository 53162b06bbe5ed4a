// The public API, and a hook that keeps one answer of it up to date.

import { useLayoutEffect, useState } from "preact/hooks";
import { queryOf } from "./route.js";
import { keep, recall, setting } from "./setting.js";

const KEY = "gemmwise.token";
export const token = setting(recall(KEY) ?? "", (value, lasting) => keep(KEY, value, lasting));

/** The server's address as its users know it, which may include a proxy's prefix. */
export const serverUrl = new URL(".", location.href).href.replace(/\/$/, "");

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function send(path, query, { headers, ...options }) {
  const authorization = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const search = queryOf(query);
  let response;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      ...options,
      headers: { ...headers, ...authorization },
    });
  } catch {
    throw new ApiError(`No answer from ${serverUrl}. Is the server running?`);
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(answer?.detail ?? `The server answered ${response.status}.`, response.status);
}

export const get = (path, query, signal) => send(path, query, { signal });

export function post(path, fields, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(path, {}, { method: "POST", headers, body: JSON.stringify(fields), signal });
}

export function readShapes(content, query, signal) {
  const headers = { "Content-Type": "application/octet-stream" };
  return send("v1/shapes", query, { method: "POST", headers, body: content, signal });
}

/**
 * Run `load` whenever `inputs` change, and again every `everyMs` for as long as `isLive(answer)`.
 * The last answer stays meanwhile, and after an error, so that the page does not jump.
 */
export function useQuery(load, inputs, { everyMs, isLive = () => true } = {}) {
  const [attempt, setAttempt] = useState(0);
  const key = JSON.stringify([inputs, attempt]);
  const [state, setState] = useState({});
  useLayoutEffect(() => {
    const controller = new AbortController();
    let timer;
    async function run() {
      const outcome = await load(controller.signal).then(
        (data) => ({ data, error: undefined }),
        (error) => ({ error }),
      );
      if (controller.signal.aborted) return;
      setState((before) => ({ ...before, ...outcome, key }));
      const isRefused = outcome.error?.status < 429;
      if (everyMs && !isRefused && (outcome.error || isLive(outcome.data))) wait();
    }
    function wait() {
      timer = setTimeout(() => (document.hidden ? wait() : run()), everyMs);
    }
    run();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key]);
  const loading = state.key !== key;
  return {
    data: state.data,
    error: loading ? undefined : state.error,
    loading,
    retry: () => setAttempt(attempt + 1),
  };
}
