// The search box. Focus stays in its input, and the arrows move a selection through what the server suggests.

const TYPING_PAUSE_MS = 60;
const PROMPT = "Jobs, allocations, nodes, stacks, variables and more";

const palette = document.getElementById("palette");
const form = palette.querySelector("form");
const input = form.elements.q;
const list = document.getElementById("suggestions");
const status = palette.querySelector("[aria-live]");

let asking = new AbortController();
let answered = Promise.resolve();

document.getElementById("open-search").addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  open();
});

document.addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey;
  const chord = modified && !event.shiftKey && !event.altKey && event.key.toLowerCase() === "k";
  const typing = event.target.matches("input, textarea, select");
  const slash = event.key === "/" && !modified && !typing && !document.querySelector("main input[type=search]");
  if (!chord && !slash) return;
  event.preventDefault();
  if (palette.open) palette.close();
  else open();
});

palette.addEventListener("click", ({ target }) => target === palette && palette.close());
addEventListener("pagehide", () => palette.close());
input.addEventListener("input", ask);
list.addEventListener("pointermove", ({ target }) => select(target.closest("[role=option]") ?? selected()));

input.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const all = options();
  if (!step || !all.length || event.isComposing) return;
  event.preventDefault();
  select(all.at((all.indexOf(selected()) + step) % all.length));
  selected().scrollIntoView({ block: "nearest" });
});

// Enter may come before the answer, and must not open what an earlier text found.
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { signal } = asking;
  await answered;
  if (signal.aborted || !palette.open) return;
  if (selected()) selected().click();
  else form.submit();
});

function open() {
  palette.showModal();
  input.select();
  ask();
}

function ask() {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  answered = suggest(input.value.trim(), signal).catch(() => signal.aborted || show("", "The server did not answer."));
}

async function suggest(q, signal) {
  if (!q) return show("", PROMPT);
  await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
  const response = await fetch(`${form.dataset.suggestions}?${new URLSearchParams({ q })}`, { signal, redirect: "manual" });
  if (response.type === "opaqueredirect") return show("", "You have been signed out. Press Enter to sign in.");
  if (!response.ok) throw new Error(response.statusText);
  show(await response.text());
}

function show(html, words) {
  list.innerHTML = html;
  const count = list.querySelectorAll("[role=group] [role=option]").length;
  list.hidden = !count;
  input.ariaExpanded = String(count > 0);
  status.textContent = words ?? (count ? `${count} result${count === 1 ? "" : "s"}` : "Nothing that you may see matches.");
  select(options()[0]);
  list.scrollTop = 0;
}

function options() {
  return [...list.querySelectorAll("[role=option]")];
}

function selected() {
  return list.querySelector("[aria-selected=true]");
}

function select(option) {
  selected()?.removeAttribute("aria-selected");
  if (!option) return input.removeAttribute("aria-activedescendant");
  option.ariaSelected = "true";
  input.setAttribute("aria-activedescendant", option.id);
}
