// Acts through the JSON API, and then brings the page up to date with what the server renders.

const POLL_MS = 1500, NEAR_END_PX = 120;
const $ = (selector) => document.querySelector(selector);
const parsed = (html) => new DOMParser().parseFromString(html, "text/html");
const address = () => location.pathname.match(/^\/conversations\/[^/]+/)?.[0];
const draftKey = () => `draft ${address() ?? "/"}`;
const switches = () => [...document.querySelectorAll("[role=switch]")];
const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

let refreshes = 0, uploads = 0, isSending = false, starting, stream, poll;

// Changes only what differs, so that focus, selection, open folds and typed text outlast an update.
function update(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-own")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "style" || value === old.getAttribute(name)) continue; // the reader's own doing
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.type === "checkbox") old.checked = fresh.checked;
  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const at = spare.findIndex((other) => other.nodeName === child.nodeName && other.id === child.id);
    if (at < 0) return child;
    const [kept] = spare.splice(at, 1);
    update(kept, child);
    return kept;
  });
  for (const child of spare) child.remove();
  for (const [at, child] of wanted.entries()) {
    // Text gives way, as an element that is moved loses the focus.
    while (old.childNodes[at] !== child && old.childNodes[at] instanceof Text) old.childNodes[at].remove();
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  }
}

// A chat follows its answer, unless the reader has scrolled away.
function following(change) {
  const wasAtEnd = scrollY + innerHeight > document.documentElement.scrollHeight - NEAR_END_PX;
  change();
  if (wasAtEnd && $("#composer")) scrollToEnd();
}

function show(html) {
  const page = parsed(html);
  document.title = page.title;
  following(() => update($("#page"), page.querySelector("#page")));
  watch();
}

function watch() {
  const events = $("[data-events]")?.dataset.events;
  clearTimeout(poll);
  if ($("[data-polls]")) poll = setTimeout(() => reported(refresh).then(watch), POLL_MS);
  if (!events || stream) return;
  stream = new EventSource(events);
  stream.onmessage = ({ data }) => {
    const fresh = parsed(JSON.parse(data)).body.firstElementChild, old = document.getElementById(fresh.id);
    if (old && $("[data-events]")) following(() => update(old, fresh));
  };
  stream.onopen = () => complain("");
  stream.onerror = () => complain("The connection to the server is lost. Reload the page if it does not come back.");
  stream.addEventListener("end", () => {
    unwatch();
    reported(refresh);
  });
}

function unwatch() {
  stream?.close();
  stream = undefined;
}

async function request(method, url, body) {
  const isJson = body && !(body instanceof File), headers = isJson ? { "Content-Type": "application/json" } : {};
  const response = await fetch(url, { method, headers, body: isJson ? JSON.stringify(body) : body }).catch(() => {
    throw new Error("The server cannot be reached. Is rinr serve still running?");
  });
  // One of our own pages may say that something is not there. A proxy's error page is no such page.
  if (response.ok || (method === "GET" && response.headers.get("Content-Type")?.startsWith("text/html"))) return response;
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function refresh() {
  const mine = ++refreshes, html = await (await request("GET", location.href)).text();
  if (mine === refreshes) show(html);
}

function complain(message) {
  $("#problem").hidden = !message;
  $("#problem p").textContent = message;
}

async function reported(work) {
  try {
    await work();
  } catch (error) {
    complain(error.message);
  }
}

function act(work) {
  complain("");
  return reported(work);
}

// Its place in the API. A new conversation is made by its first message or upload.
async function conversation() {
  if (address()) return `/api${address()}`;
  starting ??= start().finally(() => (starting = undefined));
  return starting;
}

async function start() {
  const choices = Object.fromEntries(switches().map((input) => [input.name, input.checked]));
  const { id } = await (await request("POST", "/api/conversations", choices)).json();
  sessionStorage.removeItem(draftKey());
  history.replaceState(null, "", `/conversations/${id}`);
  keepDraft();
  await refresh();
  return `/api/conversations/${id}`;
}

function keepDraft() {
  const text = $("#message").value;
  if (text) sessionStorage.setItem(draftKey(), text);
  else sessionStorage.removeItem(draftKey());
}

async function send() {
  const box = $("#message"), text = box.value;
  if (uploads) throw new Error("A file is still on its way. Send the message when it has arrived.");
  if (isSending || !(text.trim() || $(".pending .chip"))) return;
  isSending = true;
  try {
    await request("POST", `${await conversation()}/messages`, { text });
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
  } finally {
    isSending = false;
  }
  keepDraft();
  await refresh();
  box.focus();
  scrollToEnd();
}

async function upload(files) {
  const megabytes = $("#files").dataset.megabytes;
  complain("");
  uploads++;
  for (const file of files) {
    $("#uploading").textContent = `Uploading ${file.name}…`;
    try {
      // The server would refuse it too, but a browser that is still sending may not hear why.
      if (file.size > megabytes * 2 ** 20) throw new Error(`An upload can have ${megabytes} MB at most.`);
      await request("PUT", `${await conversation()}/files/uploads/${encodeURIComponent(file.name)}`, file);
    } catch (error) {
      complain(`${$("#problem p").textContent}\n${file.name} was not attached. ${error.message}`.trim());
    }
  }
  if (!--uploads) $("#uploading").textContent = "";
  if (address()) await reported(refresh);
  $("#message")?.focus();
}

async function choose(input) {
  const { name, checked } = input;
  if (!address() && !starting) return sessionStorage.setItem(name, checked); // it is read when the conversation is made
  try {
    await request("PATCH", await conversation(), { [name]: checked });
  } catch (error) {
    input.checked = !checked;
    throw error;
  }
  await refresh();
}

// For a button or a form whose data-call is a method and an address.
async function call(element, body) {
  await request(...element.dataset.call.split(" "), body);
  await refresh();
}

async function save(form) {
  await call(form, Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim()])));
  form.reset();
  form.closest("details").open = false;
  form.previousElementSibling.focus({ preventScroll: true });
}

const deeds = {
  dismiss() {}, // every deed clears the last complaint
  chooseFiles: () => $("#files").click(),
  confirmPurge: () => $("#purge").showModal(),
  async stop() {
    await request("POST", `/api${address()}/stop`);
    await refresh();
    $("#message").focus();
  },
  async purge() {
    unwatch();
    const html = await (await request("DELETE", address())).text();
    refreshes++; // none that is under way may replace the account of the purge
    sessionStorage.removeItem(draftKey());
    history.replaceState(null, "", "/");
    show(html);
  },
};

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.does) act(deeds[button.dataset.does]);
  else if (button?.dataset.call) act(() => call(button, JSON.parse(button.dataset.json ?? "null")));
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id !== "composer" && !form.dataset.call) return;
  event.preventDefault();
  act(form.dataset.call ? () => save(form) : send);
});

addEventListener("change", ({ target }) => {
  if (switches().includes(target)) act(() => choose(target));
  if (target.id === "files") {
    upload([...target.files]);
    target.value = ""; // so that the same file can be chosen again
  }
});

addEventListener("input", ({ target }) => target.id === "message" && keepDraft());

addEventListener("keydown", (event) => {
  if (event.target.id !== "message" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  act(send);
});

addEventListener("dragover", (event) => {
  if ($("#composer") && event.dataTransfer.types.includes("Files")) event.preventDefault();
});

for (const kind of ["drop", "paste"]) {
  addEventListener(kind, (event) => {
    const { files, types } = event.dataTransfer ?? event.clipboardData;
    // Cells that are copied from a spreadsheet come as text and also as a picture.
    const isCells = kind === "paste" && types.includes("text/plain") && types.includes("text/html");
    if (!$("#composer") || !files.length || isCells) return;
    event.preventDefault();
    upload([...files]);
  });
}

addEventListener("pagehide", unwatch);
addEventListener("pageshow", ({ persisted }) => persisted && reported(refresh));

if ($("#composer")) {
  $("#message").value ||= sessionStorage.getItem(draftKey()) ?? "";
  for (const input of address() ? [] : document.querySelectorAll(".switches input")) {
    input.checked = JSON.parse(sessionStorage.getItem(input.name)) ?? input.checked;
  }
  if (!location.hash) scrollToEnd();
}
watch();
