// Keys move about, and never answer a request.
export function listenForKeys() {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const link = (key) => [...document.querySelectorAll("[data-go]")].find((link) => link.dataset.go === key);
    const goes = previous === "g" && link(event.key);
    previous = event.key;
    if (goes) goes.click();
    else if (event.key === "j") step(1);
    else if (event.key === "k") step(-1);
    else if (event.key === "?") document.getElementById("keys").togglePopover();
    else if (event.key === "/") {
      const field = document.querySelector("[type=search]");
      if (field) field.focus();
      else link("f").click();
    } else return;
    event.preventDefault();
  });
}

function step(by) {
  const items = [...document.querySelectorAll("[data-item]")];
  const at = items.findIndex((item) => item.contains(document.activeElement));
  items[Math.max(0, Math.min(items.length - 1, at + by))]?.focus();
}
