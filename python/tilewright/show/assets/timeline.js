// Draws a profile: one row for each role of a block. The table below it gives each phase its colour and its lines.
if (document.getElementById("timeline")) {
  const ROW = 44, BAR = 24, AXIS = 20; // pixels
  const FEWEST_CYCLES = 50;

  const tab = document.getElementById("timeline"), canvas = tab.querySelector("canvas");
  const choice = tab.querySelector("select"), output = tab.querySelector("output");
  const blocks = JSON.parse(canvas.dataset.blocks), roles = [...tab.querySelectorAll(".phases h2")];
  const rows = new Map([...tab.querySelectorAll("[data-phases]")].flatMap(
    (row) => row.dataset.phases.split(" ").map((phase) => [Number(phase), row]),
  ));

  let tracks, whole, first, span, drag = null;
  const cycleAt = (x) => first + (x / canvas.clientWidth) * span;

  function draw() {
    const width = canvas.clientWidth, height = tracks.length * ROW + AXIS, ratio = devicePixelRatio;
    if (!width) return;
    Object.assign(canvas, { width: width * ratio, height: height * ratio }).style.height = `${height}px`;
    const context = canvas.getContext("2d"), ink = getComputedStyle(tab).color;
    const xOf = (cycle) => ((cycle - first) / span) * width, isFollowing = tab.querySelector("tr.chosen");
    const colours = new Map([...rows].map(([phase, row]) => [phase, getComputedStyle(row.querySelector(".swatch")).backgroundColor]));
    context.scale(ratio, ratio);
    context.font = "12px system-ui, sans-serif";
    tracks.forEach(({ phases, edges }, role) => {
      const top = role * ROW + ROW - BAR;
      context.fillStyle = ink;
      context.fillText(roles[role].textContent, 0, top - 5);
      phases.forEach((phase, index) => {
        const left = Math.max(xOf(edges[index]), 0), length = Math.min(xOf(edges[index + 1]), width) - left;
        if (length <= 0) return;
        const row = rows.get(phase);
        context.globalAlpha = isFollowing && !row.matches(".chosen") ? 0.25 : 1;
        context.fillStyle = colours.get(phase);
        context.fillRect(left, top, length > 6 ? length - 1 : length, BAR);
        context.fillStyle = ink;
        if (length > 7 * row.dataset.name.length + 8) context.fillText(row.dataset.name, left + 4, top + 16);
      });
      context.globalAlpha = 1;
    });
    const power = 10 ** Math.floor(Math.log10(span / 3)), tick = power * [1, 2, 5].find((n) => span / (n * power) < 8);
    context.fillStyle = getComputedStyle(output).color;
    for (let cycle = Math.ceil(first / tick) * tick; cycle < first + span; cycle += tick) {
      context.fillRect(xOf(cycle), height - AXIS + 2, 1, 14);
      context.fillText(cycle.toLocaleString("en"), xOf(cycle) + 4, height - 5);
    }
  }

  function look(newFirst, newSpan) {
    span = Math.min(Math.max(newSpan, FEWEST_CYCLES), whole);
    first = Math.min(Math.max(newFirst, 0), whole - span);
    draw();
  }

  function zoom(factor, x = canvas.clientWidth / 2) {
    const newSpan = Math.max(span * factor, FEWEST_CYCLES);
    look(cycleAt(x) - (x / canvas.clientWidth) * newSpan, newSpan);
  }

  function openBlock() {
    tracks = blocks[choice.selectedIndex].tracks;
    whole = Math.max(FEWEST_CYCLES, ...tracks.map(({ edges }) => edges.at(-1)));
    look(0, whole);
  }

  function spanUnder({ offsetX, offsetY }) {
    const { phases = [], edges = [] } = tracks[Math.floor(offsetY / ROW)] ?? {}, cycle = cycleAt(offsetX);
    const index = edges.findIndex((edge) => edge > cycle) - 1;
    return index < 0 ? {} : { row: rows.get(phases[index]), cycles: edges[index + 1] - edges[index] };
  }

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 400), event.offsetX);
  });
  canvas.addEventListener("pointerdown", ({ offsetX }) => (drag = { x: offsetX, first }));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons && drag) look(drag.first + ((drag.x - event.offsetX) / canvas.clientWidth) * span, span);
    const { row, cycles } = spanUnder(event);
    output.textContent = row ? `${row.dataset.name}, ${cycles.toLocaleString("en")} cycles, ${row.lastElementChild.textContent}` : "";
  });
  canvas.addEventListener("click", (event) => Math.abs(event.offsetX - drag.x) < 3 && spanUnder(event).row?.click());
  for (const button of tab.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => zoom(Number(button.dataset.zoom)));
  }
  choice.addEventListener("change", openBlock);
  document.addEventListener("follow", draw);
  new ResizeObserver(draw).observe(tab);
  openBlock();
}
