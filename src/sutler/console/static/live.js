// What changes without a reload. A card that may be being read is never moved or redrawn, so a click lands on what was read.
import { ROOT, UNREACHABLE, toast } from "./actions.js";
import { showTimes } from "./times.js";

const INBOX_MS = 1000;
const OUTCOME_ROUNDS = 3; // of the inbox, between two looks at whether an answer can still be undone
const JOB_MS = 400;
const REPLY_MS = 15_000;
const ARMING_MS = 700; // a click that was meant for what was there before must not answer a new card

const inbox = document.getElementById("inbox");
const title = document.title;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const openCards = () => [...inbox.querySelectorAll("[data-key]:not(.closed)")];
const alike = (name) => [...inbox.querySelectorAll(`[data-group="${name}"]:not(.closed)`)];
const outcomes = new WeakMap(); // by card: the markup that lies over it

export async function followInbox() {
  document.getElementById("clear")?.addEventListener("click", () => {
    for (const card of inbox.querySelectorAll(".closed")) card.remove();
    arm(inbox);
  });
  inbox?.addEventListener("click", (event) => {
    const name = event.target.matches("button.regroup") && event.target.closest("[data-group]").dataset.group;
    if (name) trying(async () => (await regroup(name))?.focus());
  });
  for (let round = 1; ; round++) {
    await trying(async () => {
      const keys = await (await get(`${ROOT}/waiting`)).json();
      document.getElementById("count").textContent = keys.length || "";
      document.title = keys.length ? `(${keys.length}) ${title}` : title;
      if (inbox) await showCards(keys);
      if (inbox && round % OUTCOME_ROUNDS === 0) await refreshOutcomes();
    });
    await pause(INBOX_MS);
  }
}

export async function followJob() {
  const job = document.getElementById("job");
  let shown;
  while (job?.querySelector("[data-running]")) {
    await trying(async () => {
      const html = await (await get(job.dataset.from)).text();
      if (html === shown) return;
      job.innerHTML = shown = html;
      showTimes();
      if (job.querySelector(".ask")) arm(job);
    });
    await pause(JOB_MS);
  }
}

export function answered(form, notice, button) {
  const card = form.closest("#inbox :is([data-key], [data-group])");
  if (!card) return false;
  const isUndone = form.closest(".outcome");
  if (!isUndone) close(card, notice, button?.value === "deny" ? "bad" : "good");
  outcomes.delete(card);
  if ("request" in card.dataset) trying(() => showOutcome(card));
  if (isUndone) toast(notice);
  if (isUndone) trying(refreshOutcomes);
  card.focus({ preventScroll: true });
  return true;
}

async function showCards(keys) {
  for (const card of openCards().filter((card) => !keys.includes(card.dataset.key))) {
    if ("request" in card.dataset) await showOutcome(card);
    else close(card, "This no longer waits: it was answered elsewhere, or has expired.", "");
  }
  for (const group of inbox.querySelectorAll(".ask:has(.members):not(.closed)")) {
    if (!group.querySelector("[data-key]:not(.closed)")) close(group, "None of these waits any longer.", "");
  }
  const known = new Set(openCards().map((card) => card.dataset.key));
  const unread = [];
  for (const key of keys.filter((key) => !known.has(key))) {
    const html = await (await get(`${ROOT}/waiting/${key}`)).text();
    if (!html.trim() || openCards().some((card) => card.dataset.key === key)) continue;
    inbox.insertAdjacentHTML("beforeend", html);
    const card = inbox.lastElementChild;
    for (const part of card.querySelectorAll(".regroup")) part.hidden = alike(card.dataset.group).length < 2;
    unread.push(card);
    showTimes();
    arm(card);
    if (card.getBoundingClientRect().top > innerHeight) toast("A new request waits at the end of the list.");
  }
  for (const name of new Set(unread.map((card) => card.dataset.group))) {
    const cards = alike(name);
    if (cards.length > 1 && (document.hidden || cards.every((card) => unread.includes(card)))) await regroup(name);
  }
}

// One card takes the place of those of a tool: when the owner asks for that, or cannot be reading them.
async function regroup(name) {
  const html = await (await get(`${ROOT}/groups/${name}`)).text();
  const cards = alike(name);
  if (!html.trim() || !cards.length) return;
  cards[0].insertAdjacentHTML("beforebegin", html);
  const group = cards[0].previousElementSibling;
  for (const card of cards) card.remove();
  showTimes();
  arm(inbox);
  return group;
}

// What became of a request, with the buttons that undo it.
async function showOutcome(card) {
  const html = await get(`${ROOT}/requests/${card.dataset.key}/outcome`).then(
    (response) => response.text(),
    (failure) => (failure.status === 404 ? null : Promise.reject(failure)),
  );
  if (html === null) return close(card, "This request is no longer kept.", "");
  if (outcomes.get(card) === html) return;
  outcomes.set(card, html);
  const foot = cover(card);
  foot.insertAdjacentHTML("beforeend", html);
  arm(foot.lastElementChild);
  if (card.matches("li")) showRules(card.closest(".ask"));
}

async function refreshOutcomes() {
  for (const card of inbox.querySelectorAll("[data-request]:has([data-may-change])")) await showOutcome(card);
}

// A member has no room for a rule, so the group's outcome shows each, once.
function showRules(group) {
  const outcome = group.querySelector(":scope > .decision > .outcome");
  if (!outcome) return;
  const rules = [...group.querySelectorAll(".members .made")].map((rule) => [rule.textContent, rule.cloneNode(true)]);
  outcome.replaceChildren(outcome.firstChild, ...new Map(rules).values());
  for (const button of outcome.querySelectorAll("button")) button.disabled = false;
  arm(outcome);
}

function close(card, text, tone) {
  const outcome = document.createElement("div");
  outcome.className = `outcome ${tone}`;
  outcome.role = "status";
  outcome.textContent = text;
  cover(card).append(outcome);
  if (card.querySelector(".members")) showRules(card);
}

// The outcome lies over the answers, so the card keeps its height.
function cover(card) {
  card.classList.add("closed");
  const foot = card.querySelector(":scope > .decision") ?? card.querySelector(".answers, .foot");
  foot.querySelector(".outcome")?.remove();
  for (const control of foot.querySelectorAll("button, input")) control.disabled = true;
  for (const part of card.matches("[data-group], [data-request]") ? foot.children : []) part.inert = true;
  return foot;
}

async function arm(part) {
  const buttons = [...part.querySelectorAll("button:enabled")];
  for (const button of buttons) button.disabled = true;
  await pause(ARMING_MS);
  for (const button of buttons) button.disabled = Boolean(button.closest(".closed") && !button.closest(".outcome"));
}

async function get(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(REPLY_MS) });
  if (!response.ok) throw response;
  return response;
}

async function trying(step) {
  const trouble = document.getElementById("trouble");
  try {
    await step();
    trouble.textContent = "";
  } catch (failure) {
    const text = failure.status === 401 ? "You are logged out. Run “sutler console” for a new link." : UNREACHABLE;
    if (trouble.textContent !== text) trouble.textContent = text;
  }
}
