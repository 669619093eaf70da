// Sending forms. The CSRF token is kept in localStorage, which, unlike a cookie, no other port can read.
export const ROOT = new URL(import.meta.url).pathname.replace(/\/static\/.*/, ""); // with this login's secret part
export const UNREACHABLE = "Sutler does not answer. If it has stopped, run “sutler console” again.";

const TOAST_MS = 6000;
const ACTION_MS = 60_000;
let toastTimer;

export function keepLogin(csrf) {
  localStorage.setItem("sutler-csrf", csrf);
  localStorage.setItem("sutler-root", ROOT);
}

// A bookmark, a typed address or a tab of an earlier login goes to the same page of the newest login.
export function followLogin() {
  const root = localStorage.getItem("sutler-root");
  const page = location.pathname.slice(ROOT.length);
  if (!root || root === ROOT || page.startsWith("/login/")) return false;
  location.replace(root + (page || "/") + location.search);
  return true;
}

export function toast(text) {
  const place = document.getElementById("toast");
  place.textContent = text ?? "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (place.textContent = ""), TOAST_MS);
}

// `inPlace(form, notice, button)` says whether it has shown the outcome; if not, the page is loaded again.
export function sendForms(inPlace) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const answer = await send(form, event.submitter);
    form.ariaBusy = null;
    form.querySelector(".failure")?.remove();
    if (answer.html) return showReply(form, answer.html);
    if (answer.message) return showFailure(form, `${answer.message} ${answer.next}`);
    for (const secret of form.querySelectorAll("[type=password]")) secret.value = "";
    if (!answer.go && inPlace(form, answer.notice, event.submitter)) return;
    sessionStorage.setItem("sutler-notice", answer.notice);
    if (answer.go) location.assign(answer.go);
    else location.reload();
  });
}

async function send(form, submitter) {
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      headers: { "x-csrf-token": localStorage.getItem("sutler-csrf") ?? "" },
      body: new URLSearchParams(new FormData(form, submitter)),
      signal: AbortSignal.timeout(ACTION_MS),
    });
    if (response.status >= 500) return { message: "Sutler itself failed.", next: "Its terminal or log says why." };
    return await response.json();
  } catch {
    return { message: UNREACHABLE, next: "" };
  }
}

// A further step of the same form, whose fields stay as they are. What was said of them goes when they change.
function showReply(form, html) {
  const place = form.querySelector("[data-reply]");
  place.innerHTML = html;
  place.focus({ preventScroll: true });
  place.scrollIntoView({ block: "nearest" });
  form.addEventListener("input", () => place.querySelector("[data-until-input]")?.remove(), { once: true });
}

// Beside the fields that it is about; for a bare button, where it pushes nothing aside.
function showFailure(form, text) {
  if (!form.querySelector("label")) return toast(text);
  const note = document.createElement("p");
  note.className = "note bad failure";
  note.role = "alert";
  note.textContent = text;
  form.append(note);
}
