"use strict";
// Users' text reaches the page only as text nodes and attribute values.
const FEW = 3, FLAGGED_SHOWN = 20, PAGE = 60, BINS = 30;
const find = (selector) => document.querySelector(selector);
const overview = JSON.parse(find("#overview").textContent);
const cases = JSON.parse(find("#cases").textContent); // worst first
const isFlagged = (entry) => entry.status !== "ok" || entry.outliers.length > 0;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const number = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "rect", "line", "text", "circle", "title"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const figures = overview.figures.map((title, index) => {
  const values = cases.map((entry) => entry.values[index]).filter((value) => value !== null).sort((a, b) => a - b);
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  return { title, index, values, median, low: values[0], high: values.at(-1) };
});

function badges(entry) {
  const names = [entry.status, ...(entry.outliers.length ? ["outlier"] : [])];
  return names.map((name) => [" ", make("span", { class: `badge ${name}` }, name)]);
}

function reasons(entry, most) {
  const furthest = [...entry.outliers].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, most);
  const lines = furthest.map(([index]) => {
    const { title, median } = figures[index];
    return `${title} is ${number(entry.values[index])}; the cohort's median is ${number(median)}.`;
  });
  return [entry.message, ...lines].filter(Boolean).map((line) => make("p", {}, line));
}

function picture(entry) {
  const blank = make("span", { class: "blank" }, "No picture");
  if (!entry.picture && !entry.link) return blank;
  const alt = `${entry.name}, with its mask and labels`;
  return make("img", { src: entry.picture ?? entry.link, alt, onerror: (event) => event.target.replaceWith(blank) });
}

// A cell is shaded by its share of its row: right answers in one colour, and mistakes in another.
function matrix({ name, headings, cells }) {
  const rows = cells.map(([label, ...counts], row) => {
    const total = counts.reduce((sum, text) => sum + Number(text), 0);
    const cell = (text, column) => {
      const shade = `color-mix(in srgb, var(${row === column ? "--bar" : "--failed"}) ${15 + (60 * text) / total}%, transparent)`;
      return Number(text) ? make("td", { style: `background: ${shade}`, title: `${label} ${headings[column + 1]}` }, text) : make("td");
    };
    return make("tr", {}, make("th", {}, label), counts.map(cell));
  });
  const top = make("tr", {}, headings.map((text) => make("th", {}, text)));
  return rows.length > 0 && make("div", { class: "wide" }, make("table", { class: "matrix" }, make("caption", {}, name), top, rows));
}

function table({ name, headings, cells, rows }) {
  const row = (tag, texts) => make("tr", {}, texts.map((text) => make(tag, {}, text)));
  const caption = rows > cells.length ? `${name}: the first ${cells.length} of ${count(rows, "row")}` : name;
  const body = [make("caption", {}, caption), row("th", headings), cells.map((texts) => row("td", texts))];
  return make("div", { class: "wide" }, make("table", {}, body));
}

function detail(entry) {
  const image = picture(entry);
  // A thumbnail gives way to the full picture, if the page is still beside its folders.
  if (entry.picture && entry.link) make("img", { src: entry.link, onload: () => (image.src = entry.link) });
  const legend = Object.entries(entry.legend ?? {}).map(([label, colour]) => {
    const swatch = make("span", { class: "swatch" });
    swatch.style.background = colour;
    return [swatch, label];
  });
  const known = figures.filter(({ index }) => entry.values[index] !== null);
  const cells = known.map(({ title, index }) => [title, number(entry.values[index])]);
  const tables = entry.tables ?? [{ name: "", headings: [], cells, rows: 0 }];
  return make("article", {},
    make("h3", {}, entry.name, badges(entry)),
    reasons(entry),
    make("div", { class: "detail" },
      image.tagName === "IMG" && make("figure", {}, image, make("figcaption", {}, legend)),
      make("aside", {}, tables.map((each) => (each.matrix ? matrix : table)(each)), make("p", { class: "muted" }, entry.ran))));
}

function open(list, position) {
  const dialog = find("dialog");
  find("dialog > div").replaceChildren(detail(list[position]));
  const move = (by) => list[position + by] && open(list, position + by);
  find("#back").onclick = () => move(-1);
  find("#next").onclick = () => move(1);
  find("#close").onclick = () => dialog.close();
  dialog.onkeydown = ({ key }) => void ((key === "ArrowLeft" && move(-1)) || (key === "ArrowRight" && move(1)));
  if (!dialog.open) dialog.showModal();
}

// Cards are made a page at a time, so the size of the cohort does not slow the page.
function gallery(section, list, first, figure) {
  const grid = section.querySelector(".grid"), more = section.querySelector(":scope > button");
  const card = (entry, position) =>
    make("button", { class: "card", type: "button", onclick: () => open(list, position) },
      picture(entry), make("strong", {}, entry.name), badges(entry),
      figure ? make("p", {}, `${figure.title} is ${number(entry.values[figure.index])}`) : reasons(entry, 2));
  const extend = (by) => {
    const shown = grid.children.length;
    grid.append(...list.slice(shown, shown + by).map((entry, n) => card(entry, shown + n)));
    more.hidden = grid.children.length === list.length;
    more.textContent = `Show more (${(list.length - grid.children.length).toLocaleString("en")} left)`;
  };
  grid.replaceChildren();
  more.onclick = () => extend(PAGE);
  extend(first);
}

function showAll() {
  const words = find("#search").value.toLowerCase(), [order, sign] = find("#order").value.split(" ");
  const figure = figures[order];
  let list = cases.filter((entry) => `${entry.name}\n${entry.status}\n${entry.message}`.toLowerCase().includes(words));
  if (order === "name") {
    const { compare } = new Intl.Collator("en", { numeric: true });
    list.sort((a, b) => compare(a.name, b.name));
  } else if (figure) {
    list = list.filter((entry) => entry.values[order] !== null).sort((a, b) => sign * (a.values[order] - b.values[order]));
  }
  find("#all form span").textContent = count(list.length, "case");
  gallery(find("#all"), list, PAGE, figure);
}

function histogram({ title, index, values, median, low, high }) {
  const width = 300, height = 70, bins = new Array(BINS).fill(0);
  const x = (value) => ((value - low) / (high - low)) * width;
  for (const value of values) bins[Math.min(BINS - 1, Math.floor((x(value) / width) * BINS))]++;
  const bars = bins.map((n, bin) => {
    const tall = n && Math.max(2, (n / Math.max(...bins)) * height);
    return make("rect", { x: (bin * width) / BINS, y: height - tall, width: width / BINS - 1, height: tall },
      make("title", {}, count(n, "case")));
  });
  const outliers = cases.filter((entry) => entry.outliers.some(([figure]) => figure === index)).slice(0, 200);
  const dots = outliers.map((entry, n) =>
    make("circle", { cx: x(entry.values[index]), cy: height + 7, r: 4.5, onclick: () => open(outliers, n) },
      make("title", {}, `${entry.name}: ${number(entry.values[index])}`)));
  const label = (at, anchor, text) => make("text", { x: at, y: height + 24, "text-anchor": anchor }, text);
  const sort = () => {
    find("#order").value = `${index} 1`;
    showAll();
    find("#all").scrollIntoView();
  };
  return make("div", {},
    make("button", { class: "title", type: "button", onclick: sort }, title),
    make("svg", { viewBox: `0 0 ${width} ${height + 28}`, role: "img", "aria-label": title },
      bars, make("line", { x1: 0, x2: width, y1: height, y2: height }),
      make("line", { x1: x(median), x2: x(median), y1: 0, y2: height }),
      dots, label(0, "start", number(low)), label(width / 2, "middle", `median ${number(median)}`),
      label(width, "end", number(high))));
}

function showCohort() {
  const flagged = cases.filter(isFlagged);
  find("#flagged > p").textContent = flagged.length
    ? `${count(flagged.length, "case")} of ${cases.length.toLocaleString("en")}: failures, then outliers, then warnings.`
    : cases.length < overview.least
      ? `No case failed or warned. Finding outliers takes ${overview.least} cases.`
      : "No case failed, warned or stands out.";
  gallery(find("#flagged"), flagged, FLAGGED_SHOWN);
  find("#distributions").hidden = !figures.length;
  find("#distributions .grid").append(...figures.map(histogram));
  const orders = figures.flatMap(({ title, index }) =>
    [[`${index} 1`, `${title}, lowest first`], [`${index} -1`, `${title}, highest first`]]);
  for (const [value, text] of [["name", "By name"], ["worst", "Worst first"], ...orders]) {
    find("#order").append(make("option", { value }, text));
  }
  find("#all form").oninput = showAll;
  find("#all form").onsubmit = () => false;
  showAll();
}

function showSteps() {
  const longest = Math.max(...overview.steps.map(([, seconds]) => seconds)) || 1;
  find("#steps table")?.append(...overview.steps.map(([name, seconds]) =>
    make("tr", {}, make("td", {}, name), make("td", {}, `${number(1000 * seconds)} ms`),
      make("td", {}, make("div", { style: `width: ${(100 * seconds) / longest}%` })))));
}

if (cases.length > FEW) showCohort();
else find("#few").append(...cases.map(detail));
for (const section of document.querySelectorAll(cases.length > FEW ? "#few" : ".cohort")) section.remove();
showSteps();
