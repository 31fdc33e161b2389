// The page knows nothing of ACP. It shows the HTML that the server sends, and reports what is clicked.

import { morph } from "./morph.js";

const NOT_ADMITTED = 4401;
const $ = (selector) => document.querySelector(selector);
const address = () => new URLSearchParams(location.hash.slice(1));

// Kept for this tab alone. Unlike a cookie, it is out of reach of this host's other ports.
const kept = {
  get: (name) => JSON.parse(sessionStorage.getItem(location.pathname + name)),
  set(name, value) {
    try {
      sessionStorage.setItem(location.pathname + name, JSON.stringify(value));
    } catch {} // too large: it will not survive a reload
  },
};

// The connection

let socket = null;
let failures = 0;
let retry;
const unsettled = kept.get("prompts") ?? {}; // by key, which makes sending them again harmless

function connect() {
  clearTimeout(retry);
  const url = new URL("page", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket?.close();
  const own = (socket = new WebSocket(url));
  let failure = "Connection lost. ";
  own.onopen = () => {
    send({ token: kept.get("token"), session: address().get("session") });
    send({ do: "follow", following });
    Object.values(unsettled).forEach(send);
  };
  own.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.failure) failure = `${frame.failure}\n`;
    else if (own === socket) show(frame);
  };
  own.onclose = ({ code }) => {
    if (own !== socket) return;
    if (code === NOT_ADMITTED) return askForToken();
    if (code !== 1000) $("#connection").textContent = `${failure}Reconnecting…`;
    retry = setTimeout(connect, Math.min(5000, 100 * 2 ** failures++));
  };
}

const connected = () => socket?.readyState === WebSocket.OPEN;

function send(message) {
  if (!connected()) return;
  socket.send(JSON.stringify(message, (_, value) => value?.toWellFormed?.() ?? value));
}

function show({ parts, created, settled = {} }) {
  failures = 0;
  $("#connection").textContent = "";
  $("#admission").hidden = true;
  const [before, focused] = [$("#transcript"), document.activeElement];
  if (before) noteScroll(before);
  const restore = following ? null : holdPlace(before);
  for (const [id, html] of parts) {
    const element = document.getElementById(id);
    if (element) morph(element, html);
  }
  if (created) location.hash = new URLSearchParams({ session: created });
  if ($("#transcript") !== before) enterSession();
  else if (!focused.isConnected) focusInput();
  for (const [key, inserted] of Object.entries(settled)) settle(key, inserted);
  for (const time of document.querySelectorAll("time:empty")) time.textContent = when(time.dateTime);
  document.title = `${$(".ask") ? "● " : ""}${$("main h1")?.textContent ?? "Antiphon"}`;
  hintCommands();
  if (following) scrollToEnd();
  else restore();
  send({ do: "shown" });
}

function when(text) {
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  return isNaN(date) ? "" : date.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium" });
}

// The token

const otherTabs = new BroadcastChannel(location.pathname);

const SECRETS = ["token", "pass"];

function takeTokenFromAddress() {
  const rest = address();
  const name = SECRETS.find((each) => rest.has(each));
  if (!name) return false;
  kept.set("token", rest.get(name));
  rest.delete(name);
  history.replaceState(null, "", location.pathname + (rest.size ? `#${rest}` : ""));
  return true;
}

// A link that is pasted, and never opened, stays out of the browser's history.
function tokenIn(pasted) {
  const fragment = new URLSearchParams(pasted.match(/^https?:[^#]*#(.*)/)?.[1]);
  return SECRETS.map((name) => fragment.get(name)).find(Boolean) ?? pasted;
}

function askForToken() {
  $("#root").replaceChildren();
  $("#connection").textContent = "";
  $("#admission").hidden = false;
  $("#refusal").textContent = kept.get("token") ? "The server does not accept this tab's token." : "";
  if (!kept.get("token")) otherTabs.postMessage(null);
}

function useToken(token) {
  kept.set("token", token);
  connect();
}

otherTabs.onmessage = ({ data }) => {
  const token = kept.get("token");
  if (data && !token) useToken(data);
  else if (!data && token && $("#admission").hidden) otherTabs.postMessage(token);
};

// Scrolling: stay at the end, unless the reader has left it

let following = true;
let lastTop = 0;

function follow(value) {
  if (value !== following) send({ do: "follow", following: value });
  following = value;
  document.body.classList.toggle("scrolled", !value);
}

function noteScroll({ scrollTop, scrollHeight, clientHeight }) {
  if (scrollHeight - scrollTop - clientHeight < 8) follow(true);
  else if (scrollTop < lastTop) follow(false);
  lastTop = scrollTop;
}

function scrollToEnd() {
  const transcript = $("#transcript");
  if (!transcript) return;
  transcript.scrollTop = transcript.scrollHeight;
  lastTop = transcript.scrollTop;
}

// Returns a function that puts the first part in view back where it is now.
function holdPlace(transcript) {
  const top = (element) => element.getBoundingClientRect().top;
  const leaves = [...(transcript?.querySelectorAll("[data-part]:not(:has([data-part]))") ?? [])];
  const anchor = leaves.find((part) => part.getBoundingClientRect().bottom > top(transcript) && !part.closest(".screen, .output"));
  const was = anchor && top(anchor);
  return () => {
    if (anchor?.isConnected) transcript.scrollTop += top(anchor) - was;
    lastTop = transcript?.scrollTop ?? 0;
  };
}

// The prompt box

const hasKeyboard = matchMedia("(pointer: fine)").matches;
const draftName = () => `draft ${$("#composer").dataset.session}`;
let hinted = [];
let picked = 0;

function enterSession() {
  follow(true);
  if ($("#prompt")) $("#prompt").value = kept.get(draftName()) ?? "";
  focusInput();
}

function focusInput() {
  if (hasKeyboard) $("#prompt")?.focus({ preventScroll: true });
}

function write(text) {
  if ($("#prompt").value !== text) $("#prompt").value = text;
  kept.set(draftName(), text);
  picked = 0;
  hintCommands();
}

function sendPrompt() {
  const text = $("#prompt").value;
  if (!text.trim() || !connected()) return; // or it would vanish, and run at some later time
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  send((unsettled[key] = { do: "prompt", session: $("#composer").dataset.session, text, key }));
  kept.set("prompts", unsettled);
  write("");
  follow(true);
}

// A prompt that was refused or withdrawn goes back into its box.
function settle(key, inserted) {
  const { session, text } = unsettled[key] ?? {};
  delete unsettled[key];
  kept.set("prompts", unsettled);
  if (inserted || !text) return;
  const draft = [kept.get(`draft ${session}`), text].filter(Boolean).join("\n");
  if ($("#composer")?.dataset.session === session) write(draft);
  else kept.set(`draft ${session}`, draft);
}

// Offers the commands that start as the prompt does. Once one is chosen, its hint stays.
function hintCommands() {
  const [list, box] = [$("#commands"), $("#prompt")];
  if (!list) return;
  const typed = box.value;
  for (const item of list.children) {
    const name = item.dataset.command;
    item.hidden = !(typed.startsWith("/") && (name.startsWith(typed) || typed === `${name} `));
  }
  const shown = [...list.children].filter((item) => !item.hidden);
  hinted = shown.filter((item) => item.dataset.command.startsWith(typed));
  list.hidden = !shown.length || picked === null;
  for (const item of shown) item.ariaSelected = item === hinted[picked];
  if (hinted[picked]) box.setAttribute("aria-activedescendant", hinted[picked].id);
  else box.removeAttribute("aria-activedescendant");
}

function onPromptKey(event) {
  const command = hinted[picked]?.dataset.command;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const enter = event.key === "Enter" && !event.shiftKey;
  if (command && step) {
    picked = (picked + step + hinted.length) % hinted.length;
    hinted[picked].scrollIntoView({ block: "nearest" });
  } else if (command && event.key === "Escape") picked = null;
  else if (command && ((event.key === "Tab" && !event.shiftKey) || (enter && command !== event.target.value))) write(`${command} `);
  else if (enter && (hasKeyboard || event.ctrlKey || event.metaKey)) sendPrompt();
  else return;
  event.preventDefault();
  hintCommands();
}

// Events

const on = (type, listener) => addEventListener(type, listener, { capture: true });

on("click", ({ target, detail }) => {
  const control = target.closest("button[data-do], a[data-do]");
  const command = target.closest("[data-command]");
  if (control) {
    if (control.dataset.do === "answer" && detail > 1) return; // a double click answers once
    if (control.matches("#transcript .more:not(.screen *)")) follow(false);
    send({ ...control.dataset });
  } else if (command) {
    write(`${command.dataset.command} `);
    $("#prompt").focus();
  } else if (target.id === "latest") {
    follow(true);
    scrollToEnd();
  } else if (target.closest("#transcript summary")) {
    requestAnimationFrame(() => { // so that what was opened is not scrolled away
      lastTop = Infinity;
      noteScroll($("#transcript"));
    });
  }
});

on("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = new FormData(form);
  const values = Object.fromEntries([...fields.keys()].map((name) => [name, fields.getAll(name)]));
  if (form.id === "composer") sendPrompt();
  else if (form.id === "admission") useToken(tokenIn(fields.get("token").trim()));
  else send({ ...form.dataset, values });
  if (form.id === "admission") form.reset();
});

on("change", ({ target }) => {
  if (target.dataset.do) send({ ...target.dataset, value: target.type === "checkbox" ? target.checked : target.value });
});
on("input", ({ target }) => target.id === "prompt" && write(target.value));
on("keydown", (event) => event.target.id === "prompt" && !event.isComposing && onPromptKey(event));
on("scroll", ({ target }) => target.id === "transcript" && noteScroll(target));
on("resize", () => following && scrollToEnd());
on("online", connect);
on("hashchange", () => (takeTokenFromAddress() ? connect() : send({ do: "open", session: address().get("session") })));

// ACP has no word for a change in the list. Asking also finds out a connection that has died.
const refresh = () => document.hidden || send({ do: "list" });
on("visibilitychange", refresh);
setInterval(refresh, 5000);

takeTokenFromAddress();
connect();
