// Templates become DOM nodes, never markup, so whatever is put in them stays text.

import htm from "htm";
import { h } from "preact";

const build = htm.bind(h);
const prepared = new WeakMap();

/** htm drops a line break beside a value or a tag, but in a sentence it must stay a space. */
function keepSpaces(text, index, all) {
  const isBetweenValues = !text.trim() && index > 0 && index < all.length - 1;
  if (isBetweenValues) return text && " ";
  return text.replace(/(?<=[^\s>])\s*\n\s*|\s*\n\s*(?=[^\s<])/g, " ");
}

export function html(texts, ...values) {
  if (!prepared.has(texts)) prepared.set(texts, texts.map(keepSpaces));
  return build(prepared.get(texts), ...values);
}
