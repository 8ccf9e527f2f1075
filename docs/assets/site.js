// The theme searches in a worker, which browsers refuse to load from disk, and which takes the
// punctuation of `--seeds` for operators. This answers the theme's messages in the worker's place.
window.Worker = class extends EventTarget {
  postMessage({ type, data }) {
    const [SETUP, READY, QUERY, RESULT] = [0, 1, 2, 3];
    if (type === SETUP) {
      this.sections = data.docs.map(asPlainText);
      this.reply({ type: READY });
    } else if (type === QUERY) {
      this.reply({ type: RESULT, data: { items: search(this.sections, data) } });
    }
  }

  reply(data) {
    setTimeout(() => this.dispatchEvent(new MessageEvent("message", { data })));
  }
};

function asPlainText({ location, title, text }) {
  const plain = (html) => new DOMParser().parseFromString(html, "text/html").body.textContent;
  return { location, title: plain(title), text: plain(text) };
}

// The sections that hold every word as it was typed, in any case: best first, in a list per page.
function search(sections, query) {
  const words = query.toLowerCase().match(/\S+/g);
  if (!words) return [];
  const terms = Object.fromEntries(words.map((word) => [word, true]));
  const found = sections
    .map((section) => ({ ...section, score: score(section, words) }))
    .filter((section) => section.score > 0)
    .sort((a, b) => b.score - a.score);
  const pageOf = (section) => section.location.split("#")[0];
  return [...new Set(found.map(pageOf))].map((page) => {
    const hits = found.filter((section) => pageOf(section) === page);
    const top = { ...sections.find((section) => section.location === page), score: 0 };
    // The theme heads each list with the top of its page.
    return (hits.some((hit) => hit.location === page) ? hits : [...hits, top]).map((hit) => ({
      ...hit,
      terms,
      title: marked(hit.title, words),
      text: marked(excerpt(hit.text, words[0]), words),
    }));
  });
}

// A word counts by its share of the title, and once for each use in the text. A missing one gives 0.
function score({ location, title, text }, words) {
  const weight = location.includes("#") ? 100 : 200; // a page's title, over a section's
  const count = (word, within) => within.toLowerCase().split(word).length - 1;
  const share = (word) => (count(word, title) * word.length) / (title.length || 1);
  return words.reduce((product, word) => product * (weight * share(word) + count(word, text)), 1);
}

function excerpt(text, word) {
  const start = text.lastIndexOf(" ", text.toLowerCase().indexOf(word) - 60) + 1;
  const end = start + 200;
  return (start > 0 ? "… " : "") + text.slice(start, end) + (end < text.length ? "…" : "");
}

function marked(text, words) {
  const anyWord = words.map((word) => word.replace(/\W/g, "\\$&")).join("|");
  const escaped = (part) => part.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const parts = text.split(new RegExp(`(${anyWord})`, "i")).map(escaped);
  return parts.map((part, i) => (i % 2 ? `<mark>${part}</mark>` : part)).join("");
}

addEventListener("DOMContentLoaded", () => {
  const article = document.querySelector("main article");
  const all = (selector) => article.querySelectorAll(selector);

  // The copy button takes `data-copy` where there is one: of a Python session, only what was typed.
  for (const code of all("pre > code")) {
    if (!code.textContent.startsWith(">>> ")) continue;
    const typed = code.textContent.match(/^(>>>|\.\.\.) .*/gm);
    code.dataset.copy = typed.map((line) => line.slice(">>> ".length)).join("\n");
  }

  for (const image of all("img:not(a img)")) {
    const link = Object.assign(document.createElement("a"), { href: image.src });
    image.replaceWith(link);
    link.append(image);
  }

  for (const cell of all("thead + tbody td")) {
    cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }

  // site.css says what becomes of a table, figure or formula that is wider than the page.
  const markTooWide = () => {
    for (const element of all("table, a:has(> img), div.arithmatex")) {
      element.removeAttribute("data-too-wide");
      element.toggleAttribute("data-too-wide", element.scrollWidth > article.clientWidth);
    }
  };
  // Not on "resize": a phone fires that while it scrolls, and measuring would make the page jump.
  new ResizeObserver(markTooWide).observe(document.querySelector("header"));
  addEventListener("load", markTooWide);
  document.fonts.addEventListener("loadingdone", markTooWide);
});
