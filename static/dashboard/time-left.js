// <time-left seconds="90"> counts down between refreshes, in the words of the `time_left` filter.

class TimeLeft extends HTMLElement {
  static observedAttributes = ["seconds"];
  #end;
  #timer;

  attributeChangedCallback(_name, _old, seconds) {
    this.#end = performance.now() + 1000 * seconds;
  }

  connectedCallback() {
    this.#timer = setInterval(() => this.#show(), 1000);
  }

  disconnectedCallback() {
    clearInterval(this.#timer);
  }

  #show() {
    const left = Math.max(0, Math.round((this.#end - performance.now()) / 1000));
    const hours = Math.floor(left / 3600);
    const parts = [[hours, "h"], [Math.floor(left / 60) % 60, "min"], [hours ? 0 : left % 60, "s"]];
    this.textContent = parts.filter(([count]) => count).flat().join(" ") || "0 s";
  }
}

customElements.define("time-left", TimeLeft);
