// Keeps the page fresh, says so loudly when it cannot, and sends the buttons.

const EVERY = 5000;
const PATIENCE = 15000;
const NOTICE_FOR = 8000;
const LONGEST_SELECTION = 30000;

const lost = document.getElementById("lost");
const notice = document.getElementById("notice");
let shownAt = Date.now();
let newest = 0;
let refreshTimer = setTimeout(refresh, EVERY);
let noticeTimer;

// The browser has now kept the token of a login address. Take it out of the tab, where links would inherit it.
if (new URL(document.baseURI).password) location.replace(address());

function address() {
  return location.origin + location.pathname + location.search;
}

async function refresh() {
  clearTimeout(refreshTimer);
  const mine = ++newest;
  const { page, failure } = await load();
  if (mine !== newest) return;
  if (page) show(page);
  else showLoss(failure);
  refreshTimer = setTimeout(refresh, EVERY);
}

async function load() {
  try {
    const response = await fetch(address(), { signal: AbortSignal.timeout(PATIENCE) });
    if (!response.ok) return { failure: `The server answers ${response.status}` };
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("as-of") ? { page } : { failure: "Something else answers at this address" };
  } catch {
    return { failure: "No answer from the server" };
  }
}

function show(page) {
  const copying = !getSelection().isCollapsed && Date.now() - shownAt < LONGEST_SELECTION;
  if (copying && lost.hidden) return;
  const focused = document.activeElement.closest("main a, main form")?.outerHTML;
  for (const part of ["main", "#as-of"]) document.querySelector(part).replaceWith(page.querySelector(part));
  const again = [...document.querySelectorAll("main a, main form")].find((each) => each.outerHTML === focused);
  (again?.querySelector("button") ?? again)?.focus({ preventScroll: true });
  document.title = page.title;
  shownAt = Date.now();
  lost.hidden = true;
}

function showLoss(failure) {
  lost.textContent = `${failure}. What you see is from ${document.getElementById("as-of").textContent}.`;
  lost.hidden = false;
  document.title = "OUT OF DATE · sr_poll";
}

function tell(text, wentWell) {
  notice.textContent = text;
  notice.className = wentWell ? "ok" : "failing";
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), wentWell ? NOTICE_FOR : 4 * NOTICE_FOR);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  try {
    const response = await fetch(location.origin + form.getAttribute("action"), { method: "POST" });
    tell(await response.text(), response.ok);
  } catch {
    tell("No answer from the server, so this may not have been done.", false);
  }
  refresh();
});

// A hidden tab's timers are slowed to a minute or more.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
