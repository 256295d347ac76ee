// A graph that is larger than its card opens on the box that most needs a look, since its corner may well be empty.

const box = document.querySelector(".graph .pressing");
if (box) {
  const canvas = box.closest(".canvas");
  const [inner, outer] = [box, canvas].map((element) => element.getBoundingClientRect());
  if (inner.right > outer.right) canvas.scrollLeft = inner.left - outer.left - (outer.width - inner.width) / 2;
  if (inner.bottom > outer.bottom) canvas.scrollTop = inner.top - outer.top - (outer.height - inner.height) / 2;
}
