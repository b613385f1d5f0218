import { h } from '../dom.js';
import { open, path } from '../api.js';
import { pairs } from '../format.js';
import { button, card, chips, empty, heading, quiet, search, table, when } from '../widgets.js';

const PAGE = 100, MOST = 3200;

export function audit(context) {
  let last = PAGE;
  const filter = { actor: '', action: '', target: '' };
  return {
    async load() {
      const response = await open('GET', path`/v1/audit?last=${last}&actor=${filter.actor}&action=${filter.action}&target=${filter.target}`, null, context.signal);
      return (await response.text()).split('\n').filter(Boolean).map(line => JSON.parse(line)).reverse();
    },
    view: rows => [
      heading('Audit trail', ['Every change, and who made it. ', h('code', 'cloopd audit verify'), ' checks the chain.']),
      card('Newest first', table(rows, r => r.seq, {
        Row: r => quiet(r.seq),
        When: r => when(r.time),
        Actor: r => r.actor,
        Action: r => h('span.mono', r.action),
        Target: r => r.target,
        Detail: r => chips(pairs(r.detail)),
      }, empty('No row matches.')), Object.keys(filter).map(name => search(`Only this ${name}`, text => { filter[name] = text; context.refresh(); }))),
      rows.length >= last && last < MOST && button('Show more', () => { last *= 2; context.refresh(); }),
    ],
  };
}
