// A run's changes, file by file.
import { h, make, render } from './dom.js';
import { chunks, path } from './api.js';
import { size } from './format.js';
import { banner, empty, failure } from './widgets.js';

// Past MOST_BYTES the rest is left to the command line. Files start closed once OPEN_LINES are shown.
const MOST_BYTES = 2 << 20, MOST_FILES = 1000, MOST_LINES = 5000, OPEN_LINES = 1500;

function parse(patch) {
  const files = [];
  let file, before, after;
  for (const text of patch.split('\n')) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (text.startsWith('diff --git ')) {
      const names = text.slice(11), half = (names.length - 1) / 2;
      files.push(file = { name: names.slice(2, half) === names.slice(half + 3) ? names.slice(2, half) : names, lines: [], added: 0, removed: 0 });
      before = after = null;
    } else if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: 'hunk', text });
    } else if (before === null) {
      if (!/^(index|---|\+\+\+) |^$/.test(text)) file.lines.push({ kind: 'hunk', text });
    } else if (text[0] === '+') file.lines.push({ kind: 'added', text, after: after++ }), file.added++;
    else if (text[0] === '-') file.lines.push({ kind: 'removed', text, before: before++ }), file.removed++;
    else if (text) file.lines.push(text[0] === ' ' ? { text, before: before++, after: after++ } : { kind: 'hunk', text });
  }
  return files;
}

// Characters that would hide or reorder code are spelt out, since this is where it is reviewed.
const visible = text => text.replace(/[\x00-\x08\x0b-\x1f\u200b\u202a-\u202e\u2066-\u2069]/g, c => `<U+${c.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}>`);

function fileView(file, open) {
  const body = make(h('div.lines', { tabindex: 0 }));
  const fill = () => render(body, file.lines.slice(0, MOST_LINES).map(line => h('div', { class: line.kind }, h('i', line.before), h('i', line.after), visible(line.text))),
    file.lines.length > MOST_LINES && h('div.hunk', `${file.lines.length - MOST_LINES} more lines are not shown.`));
  return h('details', { open, ontoggle: fill }, h('summary', h('span.mono', visible(file.name)), h('span.plus', `+${file.added}`), h('span.minus', `−${file.removed}`)), body);
}

export function diffView(run, attempt, signal) {
  const element = make(h('div.diff', empty('Loading…')));
  (async () => {
    const decoder = new TextDecoder();
    let patch = '', shown = 0;
    for await (const bytes of chunks(path`/v1/runs/${run}/diff?attempt=${attempt}`, signal)) if ((patch += decoder.decode(bytes, { stream: true })).length > MOST_BYTES) break;
    const files = parse(patch.slice(0, MOST_BYTES));
    render(element,
      (patch.length > MOST_BYTES || files.length > MOST_FILES) && banner('warn', `The changes are cut at ${size(MOST_BYTES)} or ${MOST_FILES} files.`, `cloopd diff ${run} shows them all.`),
      files.slice(0, MOST_FILES).map(file => fileView(file, (shown += file.lines.length) < OPEN_LINES)), !files.length && empty('The commits change no file.'));
  })().catch(error => render(element, failure(error)));
  return element;
}
