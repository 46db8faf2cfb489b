for (const table of document.querySelectorAll("table.sortable")) {
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.textContent = header.textContent.trim();
    header.replaceChildren(button);
    button.addEventListener("click", () => sort(table, header));
  }
}

function sort(table, header) {
  const numeric = header.classList.contains("n");
  const current = header.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : numeric;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    const text = cell.dataset.value ?? cell.textContent.trim();
    const key = numeric ? parseFloat(text.replaceAll(",", "")) : text;
    return { row, key, absent: numeric ? Number.isNaN(key) : !key };
  });
  const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  // Rows with no value stay last, whichever way the rest go.
  keyed.sort((a, b) => a.absent - b.absent || (a.absent ? 0 : order(a.key, b.key) * (descending ? -1 : 1)));
  table.tBodies[0].append(...keyed.map((each) => each.row));
}

// A link opens the folded sections around its target.
function unfold(hash) {
  let folded = document.getElementById(hash.slice(1))?.closest("details");
  for (; folded; folded = folded.parentElement.closest("details")) folded.open = true;
}
addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);
