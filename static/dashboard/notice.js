// The one line at the top of the page that says when it cannot be trusted.

const notice = document.getElementById("notice");

export function showNotice(text, linkText = "") {
  if (notice.firstChild?.textContent === text) return;
  notice.replaceChildren(text);
  if (linkText) {
    notice.append(" ", Object.assign(document.createElement("a"), { href: location.pathname + location.search, textContent: linkText }));
  }
}

export function clearNotice() {
  notice.replaceChildren();
}
