// <time-left seconds="90"> counts down between refreshes, written as the server writes a duration.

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
    const hours = left >= 3600 ? `${Math.floor(left / 3600)}h` : "";
    const minutes = left >= 60 ? `${Math.floor(left / 60) % 60}m` : "";
    this.textContent = `${hours}${minutes}${left % 60}s`;
  }
}

customElements.define("time-left", TimeLeft);
