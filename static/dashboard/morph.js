// Makes a live region match a fresh copy while touching as little as it can, so that scroll, focus and selection stay.
// An element is matched by its id, or else by its tag and place. One marked `data-keep` is left alone while it exists,
// and so is an open dialog: what is confirmed must be what was read.

export function morph(current, fresh) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== fresh.nodeValue) current.nodeValue = fresh.nodeValue;
  } else if (!current.isEqualNode(fresh) && !current.matches("[data-keep], dialog[open]")) {
    morphAttributes(current, fresh);
    morphChildren(current, fresh);
  }
}

function morphAttributes(current, fresh) {
  for (const name of new Set([...current.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // The reader's choice.
    const value = fresh.getAttribute(name);
    if (value === null) current.removeAttribute(name);
    else if (value !== current.getAttribute(name)) current.setAttribute(name, value);
  }
}

function morphChildren(current, fresh) {
  const spare = Map.groupBy(keyed(current), ([key]) => key);
  const pairs = keyed(fresh).map(([key, wanted]) => [spare.get(key)?.shift()?.[1], wanted]);
  for (const [, node] of [...spare.values()].flat()) node.remove();

  let next = current.firstChild;
  for (const [node, wanted] of pairs) {
    if (node === next) next = next.nextSibling;
    else current.insertBefore(node ?? document.importNode(wanted, true), next);
    if (node) morph(node, wanted);
  }
}

// Text is known by the element that follows it, so that a new element does not displace all that come after.
function keyed(parent) {
  return [...parent.childNodes].map((node) => {
    const element = node.nodeType === Node.ELEMENT_NODE ? node : node.nextElementSibling;
    return [`${node.nodeName} ${element?.nodeName} ${element?.getAttribute("id")}`, node];
  });
}
