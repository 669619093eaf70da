// Times in the browser's own zone.
const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60]];
const SHORT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const FORMATS = {
  short: new Intl.DateTimeFormat("en", SHORT),
  full: new Intl.DateTimeFormat("en", { ...SHORT, second: "2-digit" }),
};

export function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    if (Number.isNaN(moment.getTime())) continue;
    time.title = moment.toLocaleString();
    time.textContent = FORMATS[time.dataset.style]?.format(moment) ?? ago(moment);
  }
}

function ago(moment) {
  const seconds = (moment - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return relative.format(Math.round(seconds / size), unit);
  return seconds > 0 ? "in a moment" : "just now";
}
