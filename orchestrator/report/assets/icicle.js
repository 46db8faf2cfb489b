// The sides of a comparison zoom together. Each side is one stop for Tab, and the arrow keys move inside it.
const boxOf = (node) => node?.firstElementChild;
const parentOf = (node) => node.parentElement.closest(".node");
const shownIn = (node) => [...(node?.querySelectorAll(":scope > div > .node") ?? [])].filter((each) => each.offsetParent);

function zoom(chart, keys) {
  for (const node of chart.querySelectorAll(".above, .zoomed")) node.classList.remove("above", "zoomed");
  for (const side of chart.querySelectorAll(".side")) {
    // A side that lacks the module shows the nearest one around it.
    const target = keys.map((key) => side.querySelector(`[data-key="${key}"]`)).find(Boolean);
    target.classList.add("zoomed");
    for (let node = parentOf(target); node; node = parentOf(node)) node.classList.add("above");
    makeTabStop(boxOf(target));
  }
}

function keysFrom(node) {
  return node ? [node.dataset.key, ...keysFrom(parentOf(node))] : [];
}

function makeTabStop(box) {
  box.closest(".side").querySelector("[tabindex='0']").tabIndex = -1;
  box.tabIndex = 0;
}

function neighbour(node, key) {
  const siblings = shownIn(parentOf(node));
  const inside = shownIn(node);
  return {
    ArrowUp: parentOf(node),
    ArrowDown: inside.sort((a, b) => b.offsetWidth - a.offsetWidth)[0],
    ArrowLeft: siblings[siblings.indexOf(node) - 1],
    ArrowRight: siblings[siblings.indexOf(node) + 1],
  }[key];
}

for (const chart of document.querySelectorAll(".icicle")) {
  const on = (type, handle) =>
    chart.addEventListener(type, (event) => {
      const box = event.target.closest(".box");
      if (box) handle(box.parentElement, event);
    });
  const describe = (node) => {
    chart.querySelector("output").textContent = boxOf(node).title;
    for (const twin of chart.querySelectorAll(".pointed")) twin.classList.remove("pointed");
    for (const twin of chart.querySelectorAll(`[data-key="${node.dataset.key}"]`)) twin.classList.add("pointed");
  };
  on("mouseover", describe);
  on("focusin", (node) => {
    makeTabStop(boxOf(node));
    describe(node);
  });
  on("click", (node) => {
    zoom(chart, keysFrom(node));
    describe(node);
  });
  on("keydown", (node, event) => {
    if (event.key === "Escape") {
      const outer = parentOf(node.closest(".side").querySelector(".zoomed"));
      if (outer) zoom(chart, keysFrom(outer));
      makeTabStop(boxOf(node));
    } else if (event.key.startsWith("Arrow") && !event.altKey) {
      event.preventDefault();
      boxOf(neighbour(node, event.key))?.focus();
    }
  });
}
