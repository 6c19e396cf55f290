// Numbers as words.

export const DASH = "–";

const or = (show) => (value) => (value == null ? DASH : show(value));
const digits = (value, count) => value.toLocaleString("en-US", { maximumSignificantDigits: count });

export const whole = or((count) => count.toLocaleString("en-US"));
export const number = or((value) => (Number.isInteger(value) ? whole(value) : digits(value, 4)));
export const times = or((speedup) => `${speedup.toFixed(speedup < 100 ? 3 : 1)}×`);
export const micros = or((us) => `${digits(us, 4)} µs`);
export const percent = or((share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`));
export const dollars = or((usd) => {
  const places = { minimumFractionDigits: 2, maximumFractionDigits: usd < 0.1 ? 4 : 2 };
  return `$${usd.toLocaleString("en-US", places)}`;
});
export const interval = or(([low, high]) => `${times(low)} to ${times(high)}`);
export const gain = or((ratio) => {
  const change = Math.abs(100 * (ratio - 1));
  return `${ratio < 1 ? "−" : "+"}${change.toFixed(change < 0.1 && change > 0 ? 2 : change < 100 ? 1 : 0)}%`;
});

export const duration = or((seconds) => {
  const rounded = Math.round(Math.max(seconds, 0));
  if (rounded < 60) return `${seconds > 0 && seconds < 10 ? seconds.toFixed(1) : rounded} s`;
  const minutes = Math.floor(rounded / 60);
  return minutes < 60 ? `${minutes} min ${rounded % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const moment = or((unix) => `${new Date(1000 * unix).toISOString().slice(0, 16).replace("T", " ")} UTC`);

export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}
