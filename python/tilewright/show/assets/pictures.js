// Draws the register layouts, and picks out a column in the pictures of the banks.
{
  const PICTURE = 340; // pixels along a picture's longer side, unless it has more elements than that
  const WARP = 32;
  const LENS = 16; // elements along a side of the magnified part
  const VECTOR_ROW = 32; // a tile with one long axis is folded into rows of at least this many

  const hueOf = (number) => (210 + number * 137.5) % 360; // the golden angle keeps neighbours apart
  const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

  function element(tag, text, parent) {
    return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
  }

  class TilePicture {
    constructor(card) {
      this.card = card;
      this.shape = JSON.parse(card.dataset.shape);
      this.holders = JSON.parse(card.dataset.holders);
      this.firstWarp = Number(card.dataset.firstWarp);
      this.size = this.shape.reduce((a, b) => a * b);
      const long = this.shape.filter((extent) => extent > 1);
      const folded = Math.max(VECTOR_ROW, 2 ** Math.ceil(Math.log2(this.size) / 2));
      this.isFolded = long.length < 2;
      this.columns = this.isFolded ? Math.min(this.size, folded) : long.at(-1);
      this.rows = Math.ceil(this.size / this.columns);
      this.cell = clamp(Math.round(PICTURE / Math.max(this.rows, this.columns)), 1, 20);
      this.canvas = card.querySelector("canvas");
      this.canvas.width = this.columns * this.cell;
      this.canvas.height = this.rows * this.cell;
      this.held = Array.from({ length: this.size }, (_, index) => this.holderOf(index));
      this.index = 0;
      this.colourBy(this.held.some((holder) => holder.warp > this.firstWarp) ? "warp" : "lane");

      this.canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
        const row = clamp(Math.floor(offsetY / this.cell), 0, this.rows - 1);
        const column = clamp(Math.floor(offsetX / this.cell), 0, this.columns - 1);
        this.index = Math.min(row * this.columns + column, this.size - 1);
        this.draw();
      });
      for (const button of card.querySelectorAll("[data-by]")) {
        button.addEventListener("click", () => this.colourBy(button.dataset.by));
      }
    }

    coordinatesOf(index) {
      const coordinates = [];
      for (let axis = this.shape.length - 1; axis >= 0; axis--) {
        coordinates[axis] = index % this.shape[axis];
        index = Math.floor(index / this.shape[axis]);
      }
      return coordinates;
    }

    holderOf(index) {
      const at = this.coordinatesOf(index);
      const sum = (shares) => at.reduce((total, coordinate, axis) => total + shares[axis][coordinate], 0);
      const { warp, lane, register } = this.holders;
      return { warp: this.firstWarp + sum(warp), lane: sum(lane), register: sum(register) };
    }

    isWithPointed(index) {
      const one = this.held[index], other = this.held[this.index];
      return one.warp === other.warp && one.lane === other.lane;
    }

    fill(context, index) {
      const side = this.cell > 5 ? this.cell - 1 : this.cell;
      context.fillRect((index % this.columns) * this.cell, Math.floor(index / this.columns) * this.cell, side, side);
    }

    colourBy(name) {
      this.by = name;
      for (const button of this.card.querySelectorAll("[data-by]")) {
        button.setAttribute("aria-pressed", button.dataset.by === name);
      }
      const context = this.canvas.getContext("2d", { willReadFrequently: true });
      const light = getComputedStyle(this.card).getPropertyValue("--light");
      context.clearRect(0, 0, this.canvas.width, this.canvas.height);
      this.held.forEach((holder, index) => {
        context.fillStyle = `hsl(${hueOf(holder[name])} 65% ${light})`;
        this.fill(context, index);
      });
      this.background = context.getImageData(0, 0, this.canvas.width, this.canvas.height);
      this.draw();
    }

    draw() {
      const context = this.canvas.getContext("2d");
      context.putImageData(this.background, 0, 0);
      context.fillStyle = context.strokeStyle = getComputedStyle(this.card).color;
      this.held.forEach((_, index) => this.isWithPointed(index) && this.fill(context, index));

      const row = Math.floor(this.index / this.columns), column = this.index % this.columns;
      const top = row - (row % LENS), left = column - (column % LENS);
      const height = Math.min(LENS, this.rows - top), width = Math.min(LENS, this.columns - left);
      context.strokeRect(left * this.cell + 0.5, top * this.cell + 0.5, width * this.cell - 1, height * this.cell - 1);
      this.magnify(top, left, height, width);

      const { warp, lane, register } = this.held[this.index], others = this.card.dataset.copies - 1;
      this.card.querySelector("output").textContent =
        `[${this.coordinatesOf(this.index).join(", ")}] is in thread ${warp * WARP + lane} ` +
        `(warp ${warp}, lane ${lane}), register ${register}` +
        (others ? `, and in ${others} more thread${others > 1 ? "s" : ""}` : "");
    }

    magnify(top, left, height, width) {
      const lens = this.card.querySelector(".lens"), label = this.by === "register" ? "register" : "lane";
      lens.replaceChildren();
      element("caption", `Each element's ${label}`, lens);
      const heading = element("tr", "", lens);
      element("th", "", heading);
      for (let column = left; column < left + width; column++) element("th", column, heading);
      for (let row = top; row < top + height; row++) {
        const line = element("tr", "", lens), first = row * this.columns + left;
        element("th", this.isFolded ? `${row * this.columns}+` : row, line);
        for (let index = first; index < Math.min(first + width, this.size); index++) {
          const cell = element("td", this.held[index][label], line);
          cell.style.setProperty("--hue", hueOf(this.held[index][this.by]));
          cell.classList.toggle("held", this.isWithPointed(index));
        }
      }
    }
  }

  const observer = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      new TilePicture(target);
    }
  });
  for (const card of document.querySelectorAll(".tiles")) observer.observe(card);

  for (const card of document.querySelectorAll(".banks")) {
    const pickOut = (column) => {
      for (const chunk of card.querySelectorAll(".chunk")) {
        chunk.classList.toggle("dimmed", column !== undefined && chunk.dataset.column !== column);
      }
    };
    card.addEventListener("pointerover", ({ target }) => pickOut(target.dataset.column));
    card.addEventListener("pointerleave", () => pickOut());
  }
}
