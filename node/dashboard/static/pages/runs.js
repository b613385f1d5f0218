import { h } from '../dom.js';
import { path } from '../api.js';
import { command, count, lasted, outcome } from '../format.js';
import { badge, button, card, choice, empty, heading, nodeLink, note, runLink, search, table, when } from '../widgets.js';

const PAGE = 100, MOST = 2000;

export const runTable = (runs, otherwise) => table(runs, r => r.id, {
  Run: r => runLink(r.id),
  State: r => [badge(outcome(r)), r.state === 'queued' && h('div.note', h('a', { href: path`#/runs/${r.id}` }, 'why?'))],
  Command: r => [h('div.mono.clip', { title: command(r.argv) }, command(r.argv)), note(r.item ?? (r.runs && count(r.runs, 'run')))],
  Where: r => nodeLink(r.node, r.executor),
  By: r => [r.caller, note(r.project)],
  Submitted: r => when(r.submitted),
  Took: r => lasted(r.attempts[0]?.started, r.ended),
}, otherwise);

export function runs(context) {
  let state = 'all', filter = '', limit = PAGE;
  const matches = r => [r.id, r.argv.join(' '), r.executor, r.caller, r.project, r.item].join(' ').includes(filter);
  return {
    load: () => context.get(path`/v1/runs?all=true&limit=${limit}&state=${state === 'all' ? '' : state}`),
    view: runs => [
      heading('Runs', null, choice('State', ['all', 'running', 'queued', 'exited', 'failed', 'killed', 'lost', 'quarantined'], state, chosen => { state = chosen; context.refresh(); })),
      card('Live runs, then the latest', runTable(runs.filter(matches), runs.length || state !== 'all' ? empty('No run matches.') : empty('Nothing has run yet.', 'cloopd run -- make test')),
        search('Filter runs', text => { filter = text; context.draw(); })),
      runs.length >= limit && limit < MOST && button('Show more', () => { limit = Math.min(2 * limit, MOST); context.refresh(); }),
    ],
  };
}
