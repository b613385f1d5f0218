// The pieces that pages are made of.
import { h, make, render } from './dom.js';
import { path } from './api.js';
import { relative, tone } from './format.js';

const DIGEST = /\b([0-9a-f]{10})[0-9a-f]{30,}/g;

export const badge = (state, colour = tone(state)) => h('span.badge', { class: colour }, state);
export const chips = list => list?.length > 0 && h('span.chips', list.map(text => h('span.chip', { title: text }, text.replace(DIGEST, '$1…'))));
export const quiet = text => text && h('span.quiet', text);
export const note = text => text && h('div.note', text);
export const when = time => time && h('time', { datetime: time, title: new Date(time).toLocaleString() }, relative(time));
export const runLink = id => id && h('a.mono', { href: path`#/runs/${id}` }, id);
export const nodeLink = (name, text = name) => name && h('a', { href: path`#/nodes/${name}` }, text);
export const button = (label, onclick, kind) => h('button', { type: 'button', key: label, class: kind, onclick }, label);
export const empty = (text, example) => h('div.empty', h('p', text), example && h('code', example));
export const heading = (title, about, ...actions) => h('header.heading', h('div', h('h1', title), about && h('p', about)), h('div.actions', actions));
export const card = (title, body, ...actions) => h('section.card', { key: title }, h('header', h('h2', title), h('div.actions', actions)), body);
export const tile = (label, value, about, colour) => h('div.tile', { class: colour }, h('div.label', label), h('div.value', value), note(about));

export const banner = (colour, text, hint) => h('div.banner', { class: colour, key: `${colour} ${text}`, role: colour === 'bad' ? 'alert' : 'status' }, h('div', text), note(hint));
export const failure = error => error && banner('bad', error.message, error.try && `Try: ${error.try}`);

export const meter = (used, total) => h('span.meter', h('span.track', h('span', { style: { width: `${total ? Math.min(100, 100 * used / total) : 0}%` } })), `${used}/${total}`);

// facts lists those of the named values that are not empty.
export const facts = named => h('dl.facts', Object.entries(named).map(([name, value]) => Boolean(value) && h('div', { key: name }, h('dt', name), h('dd', value))));

// table has a column for each function in columns. On a phone each row becomes a block.
export function table(rows, key, columns, otherwise) {
  if (!rows?.length) return otherwise;
  const named = Object.entries(columns);
  return h('div.scroll', h('table',
    h('thead', h('tr', named.map(([name]) => h('th', { scope: 'col', 'aria-label': name ? null : 'Actions' }, name)))),
    h('tbody', rows.map((row, i) => h('tr', { key: key(row, i) }, named.map(([name, cell]) => h('td', { 'data-label': name }, h('div', { class: name ? null : 'actions' }, cell(row)))))))));
}

export const search = (label, oninput) => h('input', { type: 'search', key: label, placeholder: label, 'aria-label': label, oninput: event => oninput(event.target.value.trim()) });

export const choice = (label, options, chosen, choose) => h('div.choice', { role: 'group', 'aria-label': label, key: label },
  options.map(option => h('button', { type: 'button', 'aria-pressed': String(option === chosen), onclick: () => choose(option) }, option)));

// once shows something that cloopd will not show again.
export const once = (about, text) => [h('p', about), h('pre.once', { tabindex: 0 }, text), button('Copy', () => navigator.clipboard.writeText(text))];

function field({ name, label, type = 'text', options, ...rest }) {
  const input = options ? h('select', { name }, options.map(option => h('option', option))) : h('input', { name, type, autocomplete: 'off', ...rest });
  return type === 'checkbox' ? h('label.check', input, label) : h('label', label, input);
}

// action returns a button that asks before it calls run with the fields' values. The dialog
// stays open to show a refusal, or what show makes of the result.
export function action(label, { title, text, fields = [], danger, primary, run, show }) {
  return button(label, () => {
    const dialog = make(h('dialog', { 'aria-label': title, onclose: () => dialog.remove() }));
    const close = label => button(label, () => dialog.close());
    const draw = (busy, error) => render(dialog, h('form', { onsubmit }, h('h2', title), text && h('p', text), fields.map(field), failure(error),
      h('div.actions', { key: 'actions' }, close('Cancel'), h('button', { type: 'submit', class: danger ? 'danger solid' : 'primary', disabled: busy }, label))));
    async function onsubmit(event) {
      event.preventDefault();
      const values = Object.fromEntries(new FormData(event.target));
      draw(true);
      try {
        const result = await run(values);
        if (show) render(dialog, h('div', h('h2', title), show(result), h('div.actions', close('Done'))));
        else dialog.close();
        dispatchEvent(new Event('changed'));
      } catch (error) {
        draw(false, error);
      }
    }
    draw();
    document.body.append(dialog);
    dialog.showModal();
  }, danger ? 'danger' : primary && 'primary');
}
