// <merged-logs> follows the output of all of a job's allocations over the page's socket. The server applies the filters.

import { element, elementWith } from "./elements.js";
import { send, server } from "./live.js";

const TYPING_PAUSE_MS = 300;
const TONES = 6;

class MergedLogs extends HTMLElement {
  #id = 0;
  #tones = new Map();
  #text = "";
  #labelWidth = 0;
  #listeners;
  #typing;

  connectedCallback() {
    this.screen = this.querySelector("[role=log]");
    this.status = this.querySelector("[role=status]");
    this.jump = this.querySelector("button");
    this.filters = document.getElementById("filters");
    this.#listeners = new AbortController();
    const on = (target, type, handle) => target.addEventListener(type, handle, { signal: this.#listeners.signal });
    const onMessage = (type, handle) => on(server, type, ({ detail }) => detail.id === this.#id && handle(detail));
    on(server, "open", () => this.#follow());
    on(server, "close", () => (this.status.textContent = "Disconnected"));
    onMessage("lines", (detail) => this.#add(detail));
    onMessage("lines-status", (detail) => this.#tell(detail));
    onMessage("log-end", ({ reason }) => (this.status.textContent = `Not available: ${reason}`));
    on(this.filters, "input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#follow(), TYPING_PAUSE_MS);
    });
    on(this.screen, "scroll", () => (this.jump.hidden = this.#isAtEnd()));
    on(this.jump, "click", () => (this.screen.scrollTop = this.screen.scrollHeight));
    this.#follow();
  }

  disconnectedCallback() {
    this.#listeners.abort();
    clearTimeout(this.#typing);
  }

  #follow() {
    const { q, ...choices } = Object.fromEntries(new FormData(this.filters));
    const { job, namespace } = this.dataset;
    if (choices.stream && !["stdout", "stderr"].includes(choices.stream)) {
      this.status.textContent = `Not available: there is no stream "${choices.stream}"`;
      return;
    }
    this.#text = q.trim();
    this.screen.replaceChildren();
    this.jump.hidden = true;
    send({ id: ++this.#id, job, namespace, text: this.#text, ...choices });
  }

  #add({ allocation, name, task, stream, lines }) {
    const { screen } = this;
    if (!this.#tones.has(allocation)) this.#tones.set(allocation, this.#tones.size % TONES);
    // Out of the tab order, or a keyboard would have to pass through every line.
    const link = { href: `/ui/allocations/${allocation}`, "data-tone": this.#tones.get(allocation), tabindex: -1 };
    const text = `${allocation.slice(0, 8)} ${name} ${task}`;
    const label = elementWith("a", { ...link, title: `${text} ${stream}` }, text);
    if (text.length > this.#labelWidth) screen.style.setProperty("--label", `${(this.#labelWidth = text.length) + 1}ch`);
    const wasAtEnd = this.#isAtEnd();
    screen.append(...lines.map((line) => elementWith("div", { class: stream }, label.cloneNode(true), this.#marked(line))));
    for (let extra = screen.childElementCount - this.dataset.maxLines; extra > 0; extra--) screen.firstChild.remove();
    if (wasAtEnd) screen.scrollTop = screen.scrollHeight;
  }

  #marked(line) {
    const start = this.#text ? line.toLowerCase().indexOf(this.#text.toLowerCase()) : -1;
    const end = start + this.#text.length;
    if (start < 0) return element("span", line);
    return element("span", line.slice(0, start), element("mark", line.slice(start, end)), line.slice(end));
  }

  #tell({ open, found, more, problems }) {
    this.status.textContent = open ? `Following ${open} stream${open === 1 ? "" : "s"}` : found ? "Ended" : "Waiting";
    if (!found) this.screen.dataset.empty = "No such task has started. Its lines will appear here when one does.";
    else this.screen.dataset.empty = this.#text ? "No recent line contains that text." : "No output";
    this.querySelector("[data-more]").hidden = !more;
    const note = this.querySelector("[data-problems]");
    note.hidden = !problems.length;
    note.textContent = `Some output is missing: ${problems.join("; ")}.`;
  }

  #isAtEnd() {
    return this.screen.scrollHeight - this.screen.scrollTop - this.screen.clientHeight < 24;
  }
}

customElements.define("merged-logs", MergedLogs);
