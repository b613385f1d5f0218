// A terminal's colours. Every other escape sequence and control character is dropped, so a log can only be coloured text.

const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~]|$)|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)/g;
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
export const PLAIN = Object.freeze({});

const rgb = parts => `rgb(${parts.map(n => Math.min(n || 0, 255)).join(' ')})`;

function indexed(n = 0) {
  if (n < 16) return `var(--ansi-${n})`;
  if (n >= 232) return rgb(Array(3).fill(8 + 10 * (n - 232)));
  return rgb([36, 6, 1].map(per => Math.floor((n - 16) / per) % 6).map(level => level && 55 + 40 * level));
}

const SET = { 1: ['font-weight', '700'], 2: ['opacity', '0.7'], 3: ['font-style', 'italic'], 4: ['text-decoration', 'underline'] };
const CLEAR = { 22: ['font-weight', 'opacity'], 23: ['font-style'], 24: ['text-decoration'], 39: ['color'], 49: ['background'] };

// restyle returns the CSS properties after an SGR sequence.
function restyle(before, parameters) {
  let style = { ...before };
  for (const codes = parameters.replace('2::', '2:').split(/[;:]/, 32).map(n => Number(n) || 0); codes.length;) {
    const code = codes.shift(), tens = Math.floor(code / 10), colour = { 3: 'color', 9: 'color', 4: 'background', 10: 'background' }[tens];
    if (code === 0) style = {};
    else if (SET[code]) style[SET[code][0]] = SET[code][1];
    else if (CLEAR[code]) for (const property of CLEAR[code]) delete style[property];
    else if (code === 38 || code === 48) style[colour] = codes.shift() === 5 ? indexed(codes.shift()) : rgb([codes.shift(), codes.shift(), codes.shift()]);
    else if (colour && code % 10 < 8) style[colour] = indexed(code % 10 + (tens > 4 ? 8 : 0));
  }
  return style;
}

// styleAfter returns the style that is in force at the end of a line.
export function styleAfter(style, line) {
  const reset = line.lastIndexOf('\x1b[0m');
  if (reset >= 0) [style, line] = [PLAIN, line.slice(reset + 4)];
  if (line.includes('\x1b')) for (const [, parameters, final] of line.matchAll(ESCAPE)) if (final === 'm') style = restyle(style, parameters);
  return style;
}

// spans cuts a line into runs of one style. A carriage return starts it again, as a progress bar means it to.
export function spans(style, line) {
  const parts = [], again = line.lastIndexOf('\r', line.search(/\r*$/) - 1) + 1;
  let at = 0;
  [style, line] = [styleAfter(style, line.slice(0, again)), line.slice(again)];
  const add = end => end > at && parts.push({ style, text: line.slice(at, end).replace(CONTROL, '') });
  for (const match of line.matchAll(ESCAPE)) {
    add(match.index);
    at = match.index + match[0].length;
    if (match[2] === 'm') style = restyle(style, match[1]);
  }
  add(line.length);
  return parts;
}

export const plain = line => line.includes('\x1b') ? line.replace(ESCAPE, '') : line;
