// A log of any size. Memory holds a stretch around the reader's place, and the document only the rows in view.
import { h, make, render } from './dom.js';
import { chunks, get, path } from './api.js';
import { PLAIN, plain, spans } from './ansi.js';
import { size } from './format.js';
import { Frames, Lines, isOutput } from './lines.js';
import { button } from './widgets.js';

// ROW is the height of a row in style.css. REACH is how much is held on each side of the place.
const ROW = 20, SPARE_ROWS = 20, REACH = 192 << 10, STEPS = 1000;
// New output waits this long to be drawn, which leaves a flood the time to be read.
const PAUSE_MS = 100;

export class LogView {
  #held = new Lines(0);
  #index = { size: 0, offsets: [0] };
  // following keeps the end in view. more means that the log goes on after what is held.
  #following = true;
  #more = false;
  #loading = false;
  #state = '';
  #found = null;
  #frame = 0;
  #pause = 0;
  #reading = new AbortController();

  #rows = make(h('div.rows'));
  #view = make(h('div.view', { tabindex: 0, role: 'region', 'aria-label': 'Log', onscroll: () => this.#scrolled(), onkeydown: event => this.#key(event) }, this.#rows));
  #slider = make(h('input', { type: 'range', max: STEPS, 'aria-label': 'Place in the log', onchange: event => this.#go(event.target.value < STEPS ? this.#index.size * event.target.value / STEPS : Infinity) }));
  #bar = make(h('div.bar'));
  element = make(h('div.log.console', this.#view, this.#bar));
  #resized = new ResizeObserver(() => this.#drawSoon());

  constructor(run, attempt) {
    Object.assign(this, { run, attempt });
    this.#resized.observe(this.#view);
    this.#go(Infinity);
  }

  close() {
    this.#reading.abort();
    this.#resized.disconnect();
  }

  #url(more = '') {
    return path`/v1/runs/${this.run}/logs?attempt=${this.attempt}` + more;
  }

  // start returns empty lines that begin at a frame, at or before an offset.
  #start(at) {
    return new Lines(this.#index.offsets.findLast(offset => offset <= at) ?? 0);
  }

  // work ends what was being read, and shows a failure of the new task.
  async #work(state, task) {
    this.#reading.abort();
    const { signal } = this.#reading = new AbortController();
    [this.#loading, this.#state] = [true, state];
    this.#drawSoon();
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) this.#state = error.message;
    }
    if (!signal.aborted) this.#loading = false;
    this.#drawSoon();
  }

  // go shows the log at an offset, or for Infinity its end. Without an offset it keeps the place, and holds what is around it.
  #go(at) {
    return this.#work('loading', async signal => {
      if (at === Infinity) this.#index = await get(path`/v1/runs/${this.run}/logs/index?attempt=${this.attempt}`, signal);
      const place = Math.min(at ?? this.#top(), this.#index.size), limit = place + REACH, held = this.#start(place - REACH);
      for await (const bytes of chunks(this.#url(`&offset=${held.end}`), signal)) if (held.add(bytes, limit), held.end >= limit) break;
      signal.throwIfAborted();
      const top = at ?? this.#top();
      [this.#held, this.#more, this.#following, this.#loading, this.#state] = [held, held.end >= limit, at === Infinity, false, ''];
      this.#grew();
      this.#draw(held.indexOf(top));
      if (this.#following || !this.#more) await this.#follow(signal);
    });
  }

  // follow adds what the attempt writes, until it ends or has gone far past the reader's place.
  async #follow(signal) {
    for (const held = this.#held; ; await new Promise(resolve => setTimeout(resolve, 1000))) {
      held.rewind();
      [this.#more, this.#state] = [false, 'live'];
      this.#drawSoon();
      try {
        for await (const bytes of chunks(this.#url(`&follow=true&offset=${held.end}`), signal)) {
          held.add(bytes);
          this.#grew();
          this.#pause ||= setTimeout(() => { this.#pause = 0; this.#drawSoon(); }, PAUSE_MS);
          if (this.#following && held.end - held.start > 3 * REACH) held.trim(held.end - 2 * REACH);
          if ((this.#more = !this.#following && held.end > this.#top() + 2 * REACH)) break;
        }
        this.#state = '';
        return;
      } catch (error) {
        if (signal.aborted || error.code && error.code !== 'unavailable') throw error;
        this.#state = 'reconnecting';
        this.#drawSoon();
      }
    }
  }

  // grew extends the index to the end of what has been read.
  #grew({ end } = this.#held) {
    const index = this.#index;
    index.size = Math.max(index.size, end);
    if (end > index.offsets.at(-1) + REACH / 3) index.offsets.push(end);
  }

  // find reads on from the last match, or from the start, to the next line that has the text.
  #find(text) {
    const after = this.#found?.text === text ? this.#found.at : -1, lower = text.toLowerCase();
    return this.#work('searching', async signal => {
      const read = this.#start(after);
      for await (const bytes of chunks(this.#url(`&offset=${read.end}`), signal)) {
        read.add(bytes);
        this.#grew(read);
        const line = read.lines.find(line => line.at > after && plain(line.text).toLowerCase().includes(lower));
        if (line) {
          this.#found = { text, at: line.at };
          this.#go(Math.max(0, line.at - 300));
          return;
        }
        read.trim(Infinity);
      }
      [this.#found, this.#state, this.#more, this.#following] = [null, after < 0 ? 'no match' : 'no more matches', true, false];
    });
  }

  async #download() {
    const parts = [], fresh = [], read = new Frames(0, (kind, payload) => isOutput(kind) && fresh.push(payload));
    await this.#work('saving', async signal => {
      for await (const bytes of chunks(this.#url(), signal)) {
        read.add(bytes);
        parts.push(new Blob(fresh.splice(0)));
      }
      const href = URL.createObjectURL(new Blob(parts));
      make(h('a', { href, download: `${this.run}.${this.attempt}.log` })).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
      this.#go(this.#following ? Infinity : undefined);
    });
  }

  #top() {
    const { lines, start } = this.#held;
    return lines[Math.min(Math.floor(this.#view.scrollTop / ROW), lines.length - 1)]?.at ?? start;
  }

  #key(event) {
    const at = { Home: 0, End: Infinity }[event.key];
    if (at === undefined) return;
    event.preventDefault();
    this.#go(at);
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#view, below = scrollHeight - scrollTop - clientHeight;
    if (!clientHeight) return;
    this.#following = below < ROW && !this.#more;
    this.#drawSoon();
    const near = scrollTop < ROW * SPARE_ROWS && this.#held.start > Math.max(0, this.#top() - REACH) || below < ROW * SPARE_ROWS && this.#more && this.#held.end < this.#top() + REACH;
    if (near && !this.#loading && !this.#following) this.#go();
  }

  #drawSoon() {
    this.#frame ||= requestAnimationFrame(() => { this.#frame = 0; this.#draw(); });
  }

  #draw(row) {
    const view = this.#view, { lines } = this.#held, whole = this.#index.size;
    // The old padding could be taller than all the new lines, and would hold the height up.
    Object.assign(this.#rows.style, { height: `${lines.length * ROW}px`, paddingTop: 0 });
    if (this.#following) view.scrollTop = view.scrollHeight;
    else if (row !== undefined) view.scrollTop = row * ROW + view.scrollTop % ROW;
    const first = Math.max(0, Math.floor(view.scrollTop / ROW) - SPARE_ROWS);
    this.#rows.style.paddingTop = `${first * ROW}px`;
    render(this.#rows, lines.slice(first, first + Math.ceil(view.clientHeight / ROW) + 2 * SPARE_ROWS).map(line =>
      h('div', { key: line.at, class: line.kind + (line.at === this.#found?.at ? ' found' : '') },
        spans(line.style, line.text).map(({ style, text }) => style === PLAIN ? text : h('span', { style }, text)))),
    !lines.length && !this.#loading && h('div.cloopd', 'No output.'));
    if (!this.#slider.matches(':active')) this.#slider.value = this.#following || !whole ? STEPS : STEPS * this.#top() / whole;
    render(this.#bar,
      h('input', { type: 'search', placeholder: 'Find', 'aria-label': 'Find in the log', onkeydown: ({ key, target }) => { if (key === 'Enter' && target.value) this.#find(target.value); } }),
      this.#slider, h('span.state', [size(whole), this.#state].filter(Boolean).join(' · ')),
      button('Start', () => this.#go(0)), button('End', () => this.#go(Infinity), this.#following && 'on'), button('Save', () => this.#download()));
  }
}
