// Ties the source to the tabs. A source line has a `data-place`, and whatever came from it lists that in `data-at`.
{
  const byId = (id) => document.getElementById(id);
  const tabs = new Map([...document.querySelectorAll("[role=tab]")].map((tab) => [tab.getAttribute("aria-controls"), tab]));
  const lines = new Map([...document.querySelectorAll("[data-place]")].map((line) => [line.dataset.place, line]));

  // For each tab, the elements of each place.
  const index = new Map([...tabs.keys()].map((id) => {
    const byPlace = new Map([...lines.keys()].map((place) => [place, []]));
    for (const item of byId(id).querySelectorAll("[data-at]")) {
      for (const place of item.dataset.at.split(" ")) byPlace.get(place)?.push(item);
    }
    return [id, byPlace];
  }));

  let tab, place = null, current = -1;
  const marked = {};

  const itemsOf = (where, id = tab) => index.get(id).get(where) ?? [];
  const countedOf = (where, id) => itemsOf(where, id).filter((item) => !item.matches(".region")); // its row counts
  const placesOf = (item) => (item?.dataset.at ?? item?.dataset.place)?.split(" ") ?? [];

  const stops = () => countedOf(place);

  // The line's instructions by kind, each a button that steps through those of its kind.
  function showMix() {
    const kinds = new Map(stops().filter((item) => item.dataset.kind).map((item) => [item.dataset.kind, []]));
    for (const item of stops()) kinds.get(item.dataset.kind)?.push(item);
    byId("mix").replaceChildren(...[...kinds].sort(([, a], [, b]) => b.length - a.length).map(([kind, items]) => {
      const button = Object.assign(document.createElement("button"), { textContent: `${kind} ${items.length}` });
      button.addEventListener("click", () => {
        const all = stops(), later = new Set(all.slice(current + 1));
        stopAt(all.indexOf(items.find((item) => later.has(item)) ?? items[0]));
      });
      return button;
    }));
  }

  function mark(name, elements) {
    for (const element of marked[name] ?? []) element.classList.remove(name);
    marked[name] = elements.filter(Boolean);
    for (const element of marked[name]) element.classList.add(name);
  }

  function update() {
    document.body.classList.toggle("following", place !== null);
    for (const [id, button] of tabs) {
      byId(id).hidden = id !== tab;
      button.setAttribute("aria-selected", id === tab);
      button.querySelector("small").textContent = countedOf(place, id).length || "";
    }
    byId("about").textContent = byId(tab).dataset.about;
    const counts = [...lines].map(([each, line]) => [line, countedOf(each).length]);
    const most = Math.max(1, ...counts.map(([, count]) => count));
    for (const [line, count] of counts) {
      line.dataset.count = count || "";
      line.style.setProperty("--share", `${(100 * count) / most}%`);
    }
    showMix();
    mark("pointed", []);
    mark("chosen", [lines.get(place), ...itemsOf(place)]);
    lines.get(place)?.scrollIntoView({ block: "nearest" });
    document.dispatchEvent(new Event("follow"));
    history.replaceState(null, "", `#/${place === null ? tab : `${tab}/${place}`}`);
  }

  function stopAt(number, scrolls = true) {
    const all = stops();
    current = all.length ? (number + all.length) % all.length : -1;
    mark("current", [all[current]]);
    byId("found").textContent = all.length ? `${current + 1} of ${all.length}` : "nothing from this line";
    if (!all.length || !scrolls) return;
    for (let scope = all[current]; (scope = scope.parentElement.closest("details")); ) scope.open = true;
    const panel = byId(tab), box = all[current].getBoundingClientRect(), frame = panel.getBoundingClientRect();
    if (box.top >= frame.top && box.bottom <= frame.bottom - frame.height / 4) return;
    panel.scrollTop += box.top - frame.top - Math.max(0, Math.min(frame.height / 4, frame.height - box.height));
  }

  function go(newTab, newPlace) {
    [tab, place] = [newTab, newPlace];
    update();
    stopAt(0);
  }

  // From something in a tab, which stays where it is.
  function goBack(item, newPlace) {
    place = newPlace;
    update();
    stopAt(stops().findLastIndex((stop) => !(item.compareDocumentPosition(stop) & Node.DOCUMENT_POSITION_FOLLOWING)), false);
  }

  function neighbour(keys, key, step) {
    const all = [...keys], at = all.indexOf(key);
    return all.at(at < 0 ? Math.min(step, 0) : (at + step) % all.length) ?? null;
  }

  function goToAddress() {
    const [, newTab, newPlace] = location.hash.split("/");
    go(tabs.has(newTab) ? newTab : tabs.keys().next().value, lines.has(newPlace) ? newPlace : null);
  }

  document.addEventListener("click", (event) => {
    const { target } = event;
    const link = target.closest("[data-go]"), item = target.closest("[data-at]"), line = target.closest("[data-place]");
    if (link) {
      event.preventDefault();
      goBack(link, link.dataset.go);
    } else if (!getSelection().isCollapsed || target.closest("button")) {
      return; // the reader is copying text, or the button has a listener
    } else if (line) {
      go(tab, line.dataset.place === place ? null : line.dataset.place);
    } else if (item) {
      goBack(item, placesOf(item).includes(place) ? place : placesOf(item)[0]);
    }
  });

  document.addEventListener("pointerover", ({ target }) => {
    const link = target.closest("[data-go]"), item = target.closest("[data-at], [data-place]");
    const places = link ? [link.dataset.go] : placesOf(item);
    mark("pointed", [...places.map((each) => lines.get(each)), ...itemsOf(item?.dataset.place), item]);
  });

  const KEYS = new Map(Object.entries({
    j: () => go(tab, neighbour(lines.keys(), place, 1)),
    k: () => go(tab, neighbour(lines.keys(), place, -1)),
    n: () => stopAt(current + 1),
    p: () => stopAt(current - 1),
    "]": () => go(neighbour(tabs.keys(), tab, 1), place),
    "[": () => go(neighbour(tabs.keys(), tab, -1), place),
    Escape: () => go(tab, null),
  }));
  document.addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || KEYS.get(event.key)?.());

  for (const [id, button] of tabs) button.addEventListener("click", () => go(id, place));
  byId("next").addEventListener("click", KEYS.get("n"));
  byId("previous").addEventListener("click", KEYS.get("p"));
  byId("only").addEventListener("change", ({ target }) => {
    document.body.classList.toggle("only", target.checked);
    stopAt(current);
  });
  addEventListener("hashchange", goToAddress);
  goToAddress();
}
