// Light and dark: as the system has it, until the reader chooses.
import { h } from "./dom.js";

const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

function choose(scheme) {
  root.dataset.theme = scheme;
  dispatchEvent(new Event("themechange"));
}

const followSystem = () => choose(system.matches ? "dark" : "light");
system.addEventListener("change", followSystem);
followSystem();

export function themeButton() {
  const onclick = () => choose(root.dataset.theme === "dark" ? "light" : "dark");
  return h("button.theme", { onclick, title: "Light or dark", "aria-label": "Switch between light and dark" });
}

export function colour(name) {
  return getComputedStyle(root).getPropertyValue(`--${name}`).trim();
}
