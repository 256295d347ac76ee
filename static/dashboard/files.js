// <file-browser> shows an allocation's directories and files. It asks the node only once it is opened.

import { element } from "./elements.js";

const SHOWN_BYTES = 256 * 1024;
const SHOWN_ENTRIES = 1000;

class FileBrowser extends HTMLElement {
  #turn = 0;

  connectedCallback() {
    this.querySelector("details").ontoggle = ({ newState }) => newState === "open" && this.#visit([]);
  }

  async #visit(names) {
    const turn = ++this.#turn;
    let content;
    try {
      const entry = await (await this.#ask("stat", names)).json();
      content = await (entry.IsDir ? this.#directory(names) : this.#file(names, entry.Size));
    } catch (error) {
      content = [element("p", `Not available: ${error.message}`)];
    }
    if (turn !== this.#turn) return;
    const trail = names.map((name, depth) => this.#link(name, names.slice(0, depth + 1)));
    this.querySelector("nav").replaceChildren(this.#link("Top", []), ...trail.flatMap((link) => [" / ", link]));
    this.querySelector("[data-content]").replaceChildren(...content);
  }

  async #directory(names) {
    const entries = await (await this.#ask("ls", names)).json();
    if (!entries.length) return [element("p", "This directory is empty.")];
    const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
    const rows = entries.slice(0, SHOWN_ENTRIES).map(({ Name, IsDir, Size, FileMode, ModTime }) => {
      const link = this.#link(IsDir ? `${Name}/` : Name, [...names, Name]);
      return row("td", [link, IsDir ? "" : Size.toLocaleString("en"), FileMode, ModTime.slice(0, 19).replace("T", " ")]);
    });
    const head = element("thead", row("th", ["Name", "Bytes", "Mode", "Modified (UTC)"]));
    const table = element("table", head, element("tbody", ...rows));
    return rows.length < entries.length ? [table, element("p", `The first ${rows.length} of ${entries.length}.`)] : [table];
  }

  async #file(names, size) {
    const text = await (await this.#ask("readat", names, { limit: SHOWN_BYTES })).text();
    const download = Object.assign(element("a", "Download"), { href: this.#address("cat", names), download: names.at(-1) });
    if (text.includes("\0")) return [element("p", "This file is not text. ", download)];
    const note = size > SHOWN_BYTES ? `The first ${SHOWN_BYTES / 1024} KiB are shown. ` : "";
    return [element("p", note, download), Object.assign(element("pre", text), { className: "terminal", tabIndex: 0 })];
  }

  #link(label, names) {
    return Object.assign(element("button", label), { type: "button", className: "link", onclick: () => this.#visit(names) });
  }

  #address(route, names, more = {}) {
    const query = new URLSearchParams({ path: `/${names.join("/")}`, ...more });
    return `/v1/client/fs/${route}/${this.dataset.allocation}?${query}`;
  }

  async #ask(...question) {
    const response = await fetch(this.#address(...question), { cache: "no-store" });
    if (!response.ok) throw new Error(await response.text());
    return response;
  }
}

customElements.define("file-browser", FileBrowser);
