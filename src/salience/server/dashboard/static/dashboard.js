// Live forms, dialogs and keyboard shortcuts. All scores come from the server.

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Fetch the page for the values of `form` and replace each region. Return an error message or "". */
async function refreshRegions(form) {
  const url = new URL(form.action);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const response = await fetch(url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return (page.getElementById("error") ?? page.body).textContent;
  animateRowMoves(() => {
    for (const region of queryAll("[data-region]")) {
      region.replaceChildren(...page.getElementById(region.id).childNodes);
    }
  });
  for (const slider of queryAll(".slider")) {
    slider.querySelector("input").ariaValueText = slider.querySelector("output").textContent;
  }
  history.replaceState(null, "", url);
  return "";
}

/** Call `updateDom`, and animate the rows that it moves. */
function animateRowMoves(updateDom) {
  const getTop = (row) => row.getBoundingClientRect().top;
  const previousTops = new Map(queryAll("[data-id]").map((row) => [row.dataset.id, getTop(row)]));
  updateDom();
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const row of queryAll("[data-id]")) {
    const distance = previousTops.get(row.dataset.id) - getTop(row);
    if (distance) row.animate({ translate: [`0 ${distance}px`, "0 0"] }, { duration: 200, easing: "ease-out" });
  }
}

/** Keep one request in flight, so that responses arrive in order and the last input is always applied. */
function enableLiveUpdates(form) {
  const errorElement = document.getElementById("request-error");
  let hasPendingInput = false;
  form.addEventListener("input", async ({ target }) => {
    const { sets, stops } = target.dataset;
    if (sets) form.elements[sets].value = stops.split(" ")[target.value];
    hasPendingInput = true;
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    while (hasPendingInput) {
      hasPendingInput = false;
      errorElement.textContent = await refreshRegions(form).catch(
        () => "The dashboard has stopped. Run `salience ui` again, and open its new link.",
      );
      errorElement.hidden = !errorElement.textContent;
    }
    form.ariaBusy = null;
  });
}

function handleKeyDown(event) {
  const isTyping = event.target.closest("input:not([type=range]), textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = queryAll("[data-row]");
  const index = rows.indexOf(document.activeElement);
  const targets = { "/": document.querySelector("[type=search]"), j: rows[index + 1], k: rows[index - 1] };
  if (targets[event.key]) {
    event.preventDefault();
    targets[event.key].focus();
  }
}

queryAll("form[data-live]").forEach(enableLiveUpdates);
document.addEventListener("keydown", handleKeyDown);
document.addEventListener("click", ({ target }) => {
  if (target.dataset.opens) document.getElementById(target.dataset.opens).showModal();
  if ("closes" in target.dataset) target.closest("dialog").close();
});
document.querySelector("dialog[data-open]")?.showModal();
