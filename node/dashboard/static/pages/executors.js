import { h } from '../dom.js';
import { path, send } from '../api.js';
import { pairs, sum } from '../format.js';
import { action, badge, card, chips, empty, heading, meter, nodeLink, note, quiet, search, table } from '../widgets.js';

const isolation = e => e.isolation?.virtualized ? 'virtual machine' : e.isolation?.kernel_isolated ? 'own kernel' : e.isolated ? 'shared kernel' : 'none';

export const executorTable = (executors, context) => table(executors, e => `${e.node}/${e.name}`, {
  Executor: e => [nodeLink(e.node, `${e.node}/${e.name}`), note([e.driver, e.engine, e.runtime, e.image].filter(Boolean).join(' · '))],
  State: e => [badge(e.pending ? 'pending' : e.unavailable ? 'unavailable' : e.node_state), note(e.unavailable)],
  Running: e => e.slots ? meter(e.running, e.slots) : e.running,
  Isolation: e => !e.unavailable && [isolation(e), ' ', e.isolation?.verdict && badge(e.isolation.verdict), note(e.isolation?.evidence)],
  'Cannot enforce': e => !e.unavailable && e.unenforced && h('details', h('summary', Object.keys(e.unenforced).join(', ')), Object.entries(e.unenforced).map(([what, why]) => note(`${what}: ${why}`))),
  Rules: e => chips([...pairs(e.labels), ...(e.allow ?? []).map(p => `allows ${p.name}`)]),
  '': e => context.admin() && action('Probe', {
    title: `Probe ${e.node}/${e.name}`, text: 'Its node tries it again, and reports what it finds.', run: () => send(path`/v1/executors/${e.node}/${e.name}/probe`),
  }),
}, empty('There is no executor to show.'));

function poolTable(pools, context) {
  const op = (pool, label, text, danger) => action(label, { title: `${label} the pool ${pool.name}`, text, danger, run: () => send(path`/v1/pools/${pool.name}/${label.toLowerCase()}`) });
  return table(pools, p => p.name, {
    Pool: p => [p.name, note(p.driver)],
    State: p => badge(p.cordoned ? 'cordoned' : 'ready'),
    Runners: p => [meter(p.runners?.length ?? 0, p.max_runners), note(p.runners?.map(r => `${r.name} ${r.state}`).join(', '))],
    Waiting: p => sum(Object.values(p.waiting ?? {}), n => n) || quiet('none'),
    Labels: p => chips(pairs(p.labels)),
    '': p => context.admin() && [
      p.cordoned ? op(p, 'Uncordon', 'It starts runners again.') : op(p, 'Cordon', 'It starts no more runners.'),
      op(p, 'Revoke', 'It ends for good, with its runners, their leases and its runs.', true),
    ],
  });
}

export function executors(context) {
  let filter = '';
  const matches = e => [`${e.node}/${e.name}`, e.driver, e.runtime, isolation(e), ...pairs(e.labels)].join(' ').includes(filter);
  return {
    load: () => Promise.all([context.get('/v1/executors'), context.get('/v1/pools')]),
    view: ([all, pools]) => [
      heading('Executors', 'Where runs can go, and what each has shown of its isolation.'),
      pools?.length > 0 && card('Pools', poolTable(pools, context)),
      card('On the nodes', executorTable(all.filter(matches).sort((a, b) => !!a.unavailable - !!b.unavailable), context), search('Filter executors', text => { filter = text; context.draw(); })),
    ],
  };
}
