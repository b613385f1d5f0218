// Turns the frames of a log into lines.
import { PLAIN, styleAfter } from './ansi.js';
import { size } from './format.js';

const HEADER = 4, STDERR = 2, GAP = 3, NOTE = 4;
// A longer line is broken, so that no row is costly to draw.
const WIDEST = 2000;

// Frames reads a log from the frame at an offset. end is that of the first frame that has yet to go to take.
export class Frames {
  #rest = new Uint8Array();

  constructor(end, take) {
    Object.assign(this, { end, take });
  }

  // rewind forgets a part of a frame, so that reading can go on from end.
  rewind() {
    this.#rest = new Uint8Array();
  }

  // add takes the next bytes, but no frame that starts at limit or later.
  add(bytes, limit = Infinity) {
    let data = new Uint8Array(this.#rest.length + bytes.length);
    data.set(this.#rest);
    data.set(bytes, this.#rest.length);
    while (data.length >= HEADER && this.end < limit) {
      const length = HEADER + (data[1] << 16 | data[2] << 8 | data[3]);
      if (data.length < length) break;
      this.take(data[0], data.subarray(HEADER, length));
      this.end += length;
      data = data.subarray(length);
    }
    this.#rest = data;
  }
}

export const isOutput = kind => kind < GAP;

// Lines holds a stretch of a log, from start to end. Each line is {at, kind, style, text}, where
// at is near its offset, and the same whichever frame reading began at.
export class Lines extends Frames {
  lines = [];
  #streams = {};
  #open = null;

  constructor(start) {
    super(start, (kind, payload) => this.#frame(kind, payload));
    this.start = start;
  }

  #frame(kind, payload) {
    const stream = this.#streams[kind] ??= { decoder: new TextDecoder(), style: PLAIN };
    const text = kind === GAP ? `${size(payload.reduce((n, byte) => n * 256 + byte, 0))} of output was dropped here\n` :
      stream.decoder.decode(payload, { stream: true }) + (kind === NOTE ? '\n' : '');
    const name = kind >= GAP ? 'cloopd' : kind === STDERR ? 'stderr' : 'stdout';
    if (this.#open?.stream !== stream) this.#close();
    for (let from = 0, newline = -1; from < text.length;) {
      if (!this.#open) this.lines.push(this.#open = { at: this.end + from, kind: name, stream, style: stream.style, text: '' });
      if (newline < from && (newline = text.indexOf('\n', from)) < 0) newline = text.length;
      const line = this.#open, to = Math.min(newline, from + WIDEST - line.text.length);
      line.text += text.slice(from, to);
      from = to === newline ? to + 1 : to;
      if (to < text.length) this.#close();
    }
  }

  #close() {
    if (this.#open) this.#open.stream.style = styleAfter(this.#open.style, this.#open.text);
    this.#open = null;
  }

  // indexOf returns the number of the first line that starts at an offset or later.
  indexOf(at) {
    let low = 0;
    for (let high = this.lines.length; low < high;) {
      const middle = (low + high) >> 1;
      if (this.lines[middle].at < at) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // trim forgets the lines before an offset, but never the last.
  trim(at) {
    this.lines.splice(0, Math.min(this.indexOf(at), this.lines.length - 1));
    this.start = this.lines[0]?.at ?? this.start;
  }
}
