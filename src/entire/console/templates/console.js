// Comforts only: every page works without them, and the server refuses whatever they would prevent.
const live = document.getElementById("live");
const unreachable = document.getElementById("unreachable");
const nameOf = (element) => element.id || element.getAttribute("aria-label") || element.href || element.textContent;
const all = (selector) => [...live.querySelectorAll(selector)];
const isPage = (answer) => answer.getResponseHeader("Content-Type")?.startsWith("text/html");
let shown, restore;

// A live page changes only when it has news, and keeps the focus, the selection and what was scrolled or unfolded.
live.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (!isPage(detail.xhr) || detail.serverResponse === shown || !getSelection().isCollapsed || isInUse()) {
    detail.shouldSwap = false;
    return;
  }
  detail.shouldSwap = true; // Also a page that tells of an error.
  shown = detail.serverResponse;
  const focused = live.contains(document.activeElement) && nameOf(document.activeElement);
  const unfolded = all("details[open] > summary").map(nameOf);
  const scrolled = new Map(all(".scroll").map((box) => [nameOf(box), [box.scrollLeft, box.scrollTop]]));
  const charts = new Map(all("img").map((chart) => [chart.alt, chart]));
  restore = () => {
    // A chart stays in sight until its successor has been drawn.
    for (const next of all("img")) next.replaceWith(Object.assign(charts.get(next.alt) ?? next, { src: next.src }));
    for (const summary of all("summary")) summary.parentElement.open ||= unfolded.includes(nameOf(summary));
    for (const box of all(".scroll")) box.scrollTo(...(scrolled.get(nameOf(box)) ?? [0, 0]));
    all("a, button, summary, [tabindex]").find((one) => nameOf(one) === focused)?.focus({ preventScroll: true });
  };
});
live.addEventListener("htmx:afterSwap", () => {
  restore?.();
  for (const folded of document.querySelectorAll("details:has(.error:not(:empty))")) folded.open = true;
});
const isInUse = () => live.querySelector(":is(input, select, textarea):focus, :active, form[aria-busy]");

// A preview that the next keystroke cancels is neither of these.
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => (unreachable.hidden = Boolean(isPage(detail.xhr))));
document.addEventListener("htmx:sendError", () => (unreachable.hidden = false));

// A form that is on its way says so. A download leaves the page where it is, so the mark lapses.
document.addEventListener("submit", ({ target }) => {
  target.setAttribute("aria-busy", "true");
  if (location.pathname !== "/confirm") setTimeout(() => target.removeAttribute("aria-busy"), 4000);
});

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.most) return;
  const size = [...target.files].reduce((sum, file) => sum + file.size, 0);
  const complaint = size > target.dataset.most ? `That is more than the limit of ${target.dataset.most / 1e6} MB.` : "";
  target.setCustomValidity(complaint);
  document.getElementById(`${target.id}-error`).textContent = complaint;
});

document.querySelector(".error:not(:empty)")?.closest(".field, form").querySelector("input:not([type=hidden]), select, textarea, button")?.focus();
history.replaceState(null, "", location.href.replace(/[?&]told=[\w-]+/, ""));
