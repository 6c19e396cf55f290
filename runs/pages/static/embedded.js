// Data that lies in the page's own file.

export function isEmbedded(name) {
  return document.getElementById(name) !== null;
}

export async function embeddedText(name) {
  const element = document.getElementById(name);
  if (element.type === "application/json") return element.textContent;
  const binary = atob(element.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

export async function embeddedJson(name) {
  return JSON.parse(await embeddedText(name));
}
