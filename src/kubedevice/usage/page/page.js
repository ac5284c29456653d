"use strict";

const PLACES_AT_ONCE = 60;
const CELLS_AT_ONCE = 256;
const STORIES_AT_ONCE = 30;
const FIRST_ROWS = 8;
const ROWS_AT_ONCE = 200;
// Counted devices get a cell each, unless the node has more than this.
const MOST_COUNTED_CELLS = 64;
const VERDICTS = {
  "fits": "would fit, and is not placed yet",
  "does-not-fit": "does not fit",
  "error": "error",
  "undecided": "undecided",
};

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const map = byId("map");
const search = byId("search");
const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sizeOf = (devices) => devices.reduce((sum, each) => sum + each.count, 0);
const freeOf = (devices) => sizeOf(devices.filter((each) => data.marks[each.mark][0] === "free"));
const some = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${number(names.length - 3)} more` : "");

// A place has `all` its devices, and the `devices` of the class that is chosen.
const places = data.places.map(([name, rows]) => ({
  name,
  all: rows.map(([title, mark, count, facts, of]) => ({ place: name, title, mark, count, facts, of, matches: true })),
}));
const arrivals = Map.groupBy(data.moves, ([, , to]) => to);
const departures = Map.groupBy(data.moves, ([, from]) => from);
const factTexts = data.facts.map(([heading, label, value]) =>
  (heading === "Attributes" || heading === "Capacity" ? `${label}=${value}` : value).toLowerCase());
const deviceOf = new WeakMap();
const chosenMarks = new Set();
const endOfMap = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && showMorePlaces(), {
  root: map.parentElement,
  rootMargin: "200px",
});
let found = [];
let drawn = 0;
let ordered = places;
// The marked workload: its name, and its pods by node.
let marked = null;
let selected = null;
// Devices of different classes are never added up.
let hasOneClass = true;

// Strings among the children become text nodes, never markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function sign(mark, tag = "span") {
  return make(tag, `cell ${data.marks[mark][0]}`);
}

// Appends the items a batch at a time, behind a button.
function appendInBatches(parent, items, size, render, from = 0) {
  parent.append(...items.slice(from, from + size).map(render));
  if (from + size >= items.length) return;
  const button = make("button", "more", `${number(items.length - from - size)} more`);
  button.onclick = () => {
    const last = button.previousElementSibling;
    button.remove();
    appendInBatches(parent, items, size, render, from + size);
    last.nextElementSibling.focus();
  };
  parent.append(button);
}

// Each class's name with its devices.
function byClass(devices) {
  return [...Map.groupBy(devices, (each) => each.of)].sort(([a], [b]) => a - b).map(([of, own]) => [data.classes[of], own]);
}

const freeOfAll = (devices) => `${number(freeOf(devices))} of ${number(sizeOf(devices))} free`;

// The tables

const closedTables = new Set();

function table({ title, headings, rows, notes }, words) {
  const shown = rows.filter((row) => words.every((word) => row.some((text) => text.toLowerCase().includes(word))));
  if (words.length && !shown.length) return [];
  const styles = headings.map((_, i) => (i && rows.every((row) => /^[\d.]+( of \d+|\w{0,2})$/.test(row[i])) ? "figure" : ""));
  const line = (tag, texts) => make("tr", "", ...texts.map((text, i) => make(tag, styles[i], text)));
  const [body, more] = [make("tbody"), make("button", "more")];
  const showRows = (count) => {
    body.append(...shown.slice(body.rows.length, body.rows.length + count).map((row) => line("td", row)));
    more.textContent = `${number(shown.length - body.rows.length)} more`;
    more.hidden = body.rows.length === shown.length;
  };
  more.onclick = () => showRows(ROWS_AT_ONCE);
  showRows(FIRST_ROWS);
  const details = make("details", "", make("summary", "", title));
  if (rows.length) details.append(make("table", "", make("thead", "", line("th", headings)), body), more);
  details.append(make("p", "quiet", notes.join(" ")));
  details.open = !closedTables.has(title);
  details.ontoggle = () => closedTables[details.open ? "delete" : "add"](title);
  return [details];
}

// The map

function cell(device, showsCount) {
  const button = sign(device.mark, "button");
  if (showsCount && device.count > 1) button.append(number(device.count));
  const holder = device.facts.map((each) => data.facts[each]).find(([, label]) => label === "pod");
  button.title = `${device.title}: ${data.marks[device.mark][1]}${holder ? `, ${holder[2]}` : ""}`;
  button.setAttribute("aria-label", `${device.place}, ${button.title}`);
  button.classList.toggle("dim", !device.matches);
  if (marked && device.facts.some((each) => data.facts[each][1] === "workload" && data.facts[each][2] === marked.name)) {
    button.classList.add("marked");
    button.setAttribute("aria-description", marked.name);
  }
  if (device === selected) button.setAttribute("aria-current", "true");
  button.tabIndex = -1;
  deviceOf.set(button, device);
  return button;
}

function cellsOf(devices) {
  const isLarge = sizeOf(devices) > MOST_COUNTED_CELLS;
  let shown = isLarge ? devices : devices.flatMap((each) => Array(each.count).fill(each));
  if (shown.length > CELLS_AT_ONCE) shown = shown.filter((each) => each.matches);
  const cells = make("div", "cells");
  appendInBatches(cells, shown, CELLS_AT_ONCE, (each) => cell(each, isLarge));
  return cells;
}

function card({ name, devices }) {
  const section = make("section", "place", make("h2", "", make("span", "", name)));
  for (const [title, own] of byClass(devices)) {
    if (hasOneClass) section.firstChild.append(make("span", "quiet", freeOfAll(own)));
    else section.append(make("h3", "quiet", make("span", "", title), make("span", "", freeOfAll(own))));
    section.append(cellsOf(own));
  }
  const [leaving, coming] = [departures.get(name), arrivals.get(name)];
  if (leaving) section.append(make("p", "moves", `\u2192 ${some(leaving.map(([pod, , to]) => `${pod} to ${to}`))}`));
  if (coming) section.append(make("p", "moves", `\u2190 ${some(coming.map(([pod, from]) => `${pod} from ${from}`))}`));
  if (marked?.pods.has(name)) {
    section.classList.add("marked");
    section.append(make("p", "pods", `\u2605 ${some(marked.pods.get(name))}`));
  }
  return section;
}

// It counts the whole group, whatever the search finds of it.
function groupHeading({ title, members }) {
  const devices = members.flatMap((each) => each.devices);
  const pods = members.reduce((sum, each) => sum + (marked?.pods.get(each.name)?.length ?? 0), 0);
  const facts = hasOneClass
    ? `${extent(members, devices)}, ${number(freeOf(devices))} free`
    : `${placesIn(members)}; ${byClass(devices).map(([name, own]) => `${name}: ${freeOfAll(own)}`).join("; ")}`;
  return make("h2", "group", title, make("span", "quiet", facts + (pods ? `, \u2605 ${counted(pods, "pod")}` : "")));
}

function showMorePlaces() {
  for (const place of found.slice(drawn, drawn + PLACES_AT_ONCE)) {
    if (place.group && place.group !== found[drawn - 1]?.group) map.append(groupHeading(place.group));
    map.append(card(place));
    drawn += 1;
  }
  const left = found.length - drawn;
  byId("more").hidden = left <= 0;
  byId("more").textContent = `${number(left)} more`;
  // Observing anew reports again if the end is still in sight, as on a large screen.
  endOfMap.disconnect();
  if (left > 0) endOfMap.observe(byId("more"));
}

function showDetails(device) {
  const parts = [
    make("h2", "", sign(device.mark), device.title),
    make("p", "quiet", `${data.marks[device.mark][1]}, ${device.place}`),
  ];
  let current = null;
  for (const [heading, label, value] of device.facts.map((each) => data.facts[each])) {
    if (heading !== current) parts.push(make("h3", "", (current = heading)), make("dl"));
    parts.at(-1).append(make("dt", "", label), make("dd", "", value));
  }
  byId("details").replaceChildren(...parts);
  byId("details").scrollTop = 0;
}

// Groups of nodes, and the marked workload

function groupBy(label, values) {
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  const groups = [...values].sort(([a], [b]) => inOrder(a, b))
    .map(([value, members]) => ({ title: `${label}=${value}`, members: members.map((each) => places[each]) }));
  const labelled = new Set(groups.flatMap((each) => each.members));
  groups.push({ title: `without ${label}`, members: places.filter((each) => !labelled.has(each)) });
  for (const group of groups) for (const place of group.members) place.group = label ? group : null;
  ordered = groups.flatMap((each) => each.members);
}

function markWorkload(name, pods) {
  marked = name ? { name, pods: new Map() } : null;
  for (const [pod, node] of pods) {
    if (!marked.pods.has(node)) marked.pods.set(node, []);
    marked.pods.get(node).push(pod.slice(pod.indexOf("/") + 1));
  }
  byId("marked").hidden = !marked;
  if (!marked) return;
  const names = new Set(places.map((each) => each.name));
  const others = [...marked.pods.keys()].filter((each) => !names.has(each));
  const where = `${counted(pods.length, "pod")} on ${counted(marked.pods.size, "node")}`;
  byId("marked").textContent = `\u2605 ${name}: ${where}${others.length ? `; the map lacks ${some(others)}` : ""}`;
}

function chooseClass(name) {
  for (const place of places) place.devices = name ? place.all.filter((x) => data.classes[x.of] === name) : place.all;
  hasOneClass = Boolean(name) || data.classes.length < 2;
  showLegend();
}

// Fills a menu with entries of a name and a list, and applies the first choice.
function offer(id, entries, first, apply) {
  const [menu, byName] = [byId(id), new Map(entries)];
  for (const name of byName.keys()) menu.append(new Option(name, name));
  menu.parentElement.hidden = !byName.size;
  menu.value = byName.has(first) ? first : "";
  const choose = () => apply(menu.value, byName.get(menu.value) ?? []);
  menu.onchange = () => {
    choose();
    refresh();
  };
  choose();
}

// Pending pods

function story({ verdict, message, reasons, pods }) {
  const article = make("article", verdict, make("h3", "", some(pods)), make("p", "quiet", VERDICTS[verdict]));
  if (message) article.append(make("p", "", message));
  for (const reason of reasons) {
    article.append(make("p", "", reason.nodes ? `On ${reason.nodes}: ${reason.message}` : reason.message));
    article.append(...reason.fixes.map((fix) => make("p", "", make("b", "", "Fix: "), fix)));
    const details = make("details", "", make("summary", "quiet", "Details"), make("pre", "", reason.details.join("\n")));
    if (reason.details.length) article.append(details);
  }
  return article;
}

function showPending(words) {
  if (!data.pending) return;
  const stories = data.pending.map((each) => {
    const told = [each.message, ...each.reasons.map((reason) => reason.message)].join("\n").toLowerCase();
    const left = words.filter((word) => !told.includes(word));
    return { ...each, pods: each.pods.filter((name) => left.every((word) => name.toLowerCase().includes(word))) };
  }).filter((each) => each.pods.length);
  const [shown, all] = [stories, data.pending].map((part) => part.reduce((sum, each) => sum + each.pods.length, 0));
  const heading = all ? (shown < all ? `${number(shown)} of ` : "") + counted(all, "pending pod") : "No pending pods";
  byId("pending").hidden = false;
  byId("pending").replaceChildren(make("h2", "", heading));
  appendInBatches(byId("pending"), stories, STORIES_AT_ONCE, story);
}

// Search

function matcher(word) {
  const inFact = factTexts.map((text) => text.includes(word));
  return (device) =>
    device.place.toLowerCase().includes(word) ||
    device.title.toLowerCase().includes(word) ||
    data.marks[device.mark][1].includes(word) ||
    device.facts.some((each) => inFact[each]);
}

function placesIn(somePlaces) {
  const pools = somePlaces.filter((each) => each.name.startsWith("pool ")).length;
  return counted(somePlaces.length - pools, "node") + (pools ? ` and ${counted(pools, "shared pool")}` : "");
}

function extent(somePlaces, devices) {
  if (hasOneClass || !devices.length) return `${counted(sizeOf(devices), "device")} on ${placesIn(somePlaces)}`;
  return `${placesIn(somePlaces)} with ${some(byClass(devices).map(([name, own]) => `${number(sizeOf(own))} ${name}`))}`;
}

function refresh() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map(matcher);
  const matching = [];
  found = ordered.filter(({ devices }) => {
    const before = matching.length;
    for (const device of devices) {
      device.matches = (!chosenMarks.size || chosenMarks.has(device.mark)) && tests.every((test) => test(device));
      if (device.matches) matching.push(device);
    }
    return matching.length > before;
  });
  byId("summary").textContent = (words.length || chosenMarks.size ? "Found " : "") + extent(found, matching);
  byId("tables").replaceChildren(...(chosenMarks.size ? [] : data.tables.flatMap((each) => table(each, words))));
  map.replaceChildren();
  drawn = 0;
  map.parentElement.scrollTop = 0;
  showMorePlaces();
  const first = map.querySelector(".cell:not(.dim)");
  if (first) first.tabIndex = 0;
  showPending(words);
}

function showLegend() {
  const totals = data.marks.map(() => 0);
  for (const { devices } of places) for (const each of devices) totals[each.mark] += each.count;
  for (const id of ["bar", "legend"]) byId(id).replaceChildren();
  byId("bar").hidden = !hasOneClass;
  data.marks.forEach(([name, label], mark) => {
    if (!totals[mark]) return chosenMarks.delete(mark);
    const part = byId("bar").appendChild(make("span", name));
    part.style.flexGrow = totals[mark];
    const button = byId("legend").appendChild(make("button", "", sign(mark), label));
    if (hasOneClass) button.firstChild.after(make("b", "", number(totals[mark])));
    button.setAttribute("aria-pressed", chosenMarks.has(mark));
    button.onclick = () => {
      if (!chosenMarks.delete(mark)) chosenMarks.add(mark);
      button.setAttribute("aria-pressed", chosenMarks.has(mark));
      refresh();
    };
  });
}

// Keyboard: the map is one stop for Tab. Left and right go by device, up and down by node.

function neighbour(from, key) {
  const place = from.closest(".place");
  if (!place.nextElementSibling) showMorePlaces();
  const cellsIn = (each) => (each ? [...each.querySelectorAll(".cell")] : []);
  const beside = (side) => (place[side]?.matches(".group") ? place[side][side] : place[side]);
  const [before, own, after] = [beside("previousElementSibling"), place, beside("nextElementSibling")].map(cellsIn);
  const at = own.indexOf(from);
  return {
    ArrowLeft: own[at - 1] ?? before.at(-1),
    ArrowRight: own[at + 1] ?? after[0],
    ArrowUp: before[at] ?? before.at(-1),
    ArrowDown: after[at] ?? after.at(-1),
    Home: own[0],
    End: own.at(-1),
  }[key];
}

map.addEventListener("keydown", (event) => {
  const next = deviceOf.has(event.target) && !event.altKey && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});
map.addEventListener("focusin", ({ target }) => {
  if (!deviceOf.has(target)) return;
  map.querySelector('.cell[tabindex="0"]')?.setAttribute("tabindex", -1);
  target.tabIndex = 0;
});
map.addEventListener("click", ({ target }) => {
  if (!deviceOf.has(target)) return;
  map.querySelectorAll("[aria-current]").forEach((each) => each.removeAttribute("aria-current"));
  target.setAttribute("aria-current", "true");
  showDetails((selected = deviceOf.get(target)));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "Enter" && event.target === search) {
    event.preventDefault();
    const first = map.querySelector(".cell:not(.dim)");
    first?.focus();
    first?.click();
  } else if (event.key === "Escape" && search.value) {
    search.value = "";
    search.focus();
    refresh();
  }
});
search.addEventListener("input", refresh);
byId("more").onclick = showMorePlaces;

document.title = `${data.title} - kubedevice`;
byId("title").textContent = data.title;
byId("notices").append(...data.notices.map((each) => make("p", "", each)));
byId("steps").hidden = !data.steps.length;
byId("steps").lastElementChild.textContent = data.steps.join("\n");
byId("warnings").hidden = !data.warnings.length;
byId("warnings").firstElementChild.textContent = counted(data.warnings.length, "warning");
appendInBatches(byId("warnings").lastElementChild, data.warnings, STORIES_AT_ONCE, (each) => make("li", "", each));
offer("group", data.labels, data.groupBy, groupBy);
offer("workload", data.workloads, data.marked, markWorkload);
offer("class", data.classes.length > 1 ? data.classes.map((name) => [name, []]) : [], "", chooseClass);
refresh();
