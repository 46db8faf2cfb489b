// The source text lies in a script beside the page, so that the page can be sent on without it.
function showSource(files) {
  for (const listing of document.querySelectorAll(".listing[data-digest]")) {
    const lines = files[listing.dataset.digest];
    if (!lines) continue;
    for (const code of listing.querySelectorAll("[data-line]")) code.textContent = lines[code.dataset.line] ?? "";
    listing.classList.add("filled");
  }
}

function loadSource() {
  const script = document.createElement("script");
  script.src = document.body.dataset.source;
  script.onload = script.onerror = () => document.body.classList.add("source-sought");
  document.head.append(script);
}

for (const button of document.querySelectorAll(".load-source")) button.addEventListener("click", loadSource);

// Anywhere else than where it was written, the page asks for no file until its reader does.
if (document.querySelector(".load-source") && location.protocol === "file:") {
  if (decodeURIComponent(location.pathname) === document.body.dataset.home) loadSource();
}
