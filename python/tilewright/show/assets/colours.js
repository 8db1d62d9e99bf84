"use strict";
// Colours each line of code when it first comes into view. Text only ever moves between text nodes.
{
  const STRING = /"(?:[^"\\]|\\.)*"/;
  const NUMBER = /\b(?:0[xfd][\dA-Fa-f]+|\d+(?:\.\d*)?(?:e[-+]?\d+)?)\b/;
  const LANGUAGES = {
    python: {
      comment: /#.*/,
      string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/,
      keyword: /\b(?:and|as|assert|break|continue|def|elif|else|for|if|in|is|lambda|not|or|raise|return|while|with)\b/,
      name: /@?\btw\.\w+/,
      number: NUMBER,
    },
    mlir: {
      comment: /\/\/.*/,
      keyword: /"[a-z]+\.[\w.]+"(?=\()|\b(?:arith|builtin|cf|func|gpu|llvm|math|memref|nvgpu|nvvm|scf|vector)\.[\w.]+/,
      string: STRING,
      name: /%[\w#]+/,
      type: /\b(?:memref|tensor|vector)<(?:[^<>]|<[^<>]*>)*>|![\w.]+/,
      number: NUMBER,
    },
    ptx: {
      comment: /\/\/.*|^\s*\.loc\b.*/,
      string: STRING,
      keyword: /(?<=^\s*(?:@!?%?\w+\s+)?)[a-z][\w.:]*/,
      name: /%[\w.]+/,
      number: NUMBER,
    },
  };

  for (const block of document.querySelectorAll(".code")) {
    const kinds = Object.entries(LANGUAGES[block.dataset.language]);
    const tokens = new RegExp(kinds.map(([, pattern]) => `(${pattern.source})`).join("|"), "g");
    const observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) {
        if (!isIntersecting) continue;
        observer.unobserve(target);
        const text = target.textContent, parts = [];
        let done = 0;
        for (const found of text.matchAll(tokens)) {
          const span = document.createElement("span");
          span.className = kinds.find((_, index) => found[index + 1] !== undefined)[0];
          span.textContent = found[0];
          parts.push(text.slice(done, found.index), span);
          done = found.index + found[0].length;
        }
        target.replaceChildren(...parts, text.slice(done));
      }
    });
    for (const code of block.querySelectorAll("code:not(.string)")) observer.observe(code);
  }
}
