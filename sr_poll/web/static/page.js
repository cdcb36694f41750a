// Keeps the page fresh, says so loudly when it cannot, and sends the buttons.

const EVERY = 5000;
const PATIENCE = 15000;
const NOTICE_FOR = 8000;
const LONGEST_SELECTION = 30000;
const DOUBLE_PRESS = 500;

const lost = document.getElementById("lost");
const notice = document.getElementById("notice");
let shownAt = Date.now();
let newest = 0;
let refreshTimer = setTimeout(refresh, EVERY);
let noticeTimer;
let pressing = false;
let pressUnseen = false;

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
    // What the page was about may have gone, as a dropped job has. That is news, and no loss of the server.
    if (!response.ok && response.status !== 404) return { failure: `The server answers ${response.status}` };
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("as-of") ? { page } : { failure: "Something else answers at this address" };
  } catch {
    return { failure: "No answer from the server" };
  }
}

function show(page) {
  const copying = !getSelection().isCollapsed && Date.now() - shownAt < LONGEST_SELECTION;
  if (copying && lost.hidden && !pressUnseen) return;
  const refocus = rememberFocus();
  for (const part of ["main", "#as-of"]) document.querySelector(part).replaceWith(page.querySelector(part));
  refocus();
  holdButtons(pressing);
  pressUnseen = false;
  document.title = page.title;
  shownAt = Date.now();
  lost.hidden = true;
}

// Returns how to give the focus back in the new page: to the same control, or else to one beside where it was.
// Never to another row's button, which a second Enter would press.
function rememberFocus() {
  const controls = () => [...document.querySelectorAll("main a, main button, main summary")];
  const target = (control) => control.form?.getAttribute("action") ?? control.getAttribute("href") ?? control.tagName;
  const was = document.activeElement;
  if (!was.closest("main")) return () => {};
  const twins = () => controls().filter((each) => target(each) === target(was));
  const twin = twins().indexOf(was);
  const owner = was.closest("[data-for]")?.dataset.for;
  const isBeside = (each) => each.closest("[data-for]")?.dataset.for === owner && !each.form.dataset.confirm;
  const place = [...document.querySelectorAll("main tr")].indexOf(was.closest("tr"));
  return () => {
    const rows = [...document.querySelectorAll("main tr")];
    const next =
      twins()[twin] ??
      (owner && controls().find(isBeside)) ??
      rows[Math.min(place, rows.length - 1)]?.querySelector("a") ??
      Object.assign(document.querySelector("main h1") ?? document.querySelector("main"), { tabIndex: -1 });
    next.focus({ preventScroll: true });
  };
}

// Unlike `disabled`, this leaves the focus where it is.
function holdButtons(hold) {
  pressing = hold;
  for (const button of document.querySelectorAll("form[method=post] button")) button.ariaDisabled = hold || null;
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
  if (pressing || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  holdButtons(true);
  try {
    const response = await fetch(location.origin + form.getAttribute("action"), {
      method: "POST",
      signal: AbortSignal.timeout(4 * PATIENCE),
    });
    tell(await response.text(), response.ok);
  } catch {
    tell("No answer from the server, so this may not have been done.", false);
  }
  pressUnseen = true;
  await refresh();
  setTimeout(() => holdButtons(false), DOUBLE_PRESS);
});

// By the second half of a double click, or a held key's repeat, something else may be in that place.
for (const kind of ["click", "keydown"]) {
  document.addEventListener(kind, (event) => {
    const again = event.detail > 1 || (event.repeat && ["Enter", " "].includes(event.key));
    if (again && (pressing || event.target.closest("form[method=post]"))) event.preventDefault();
  });
}

// A hidden tab's timers are slowed to a minute or more.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
