import { h } from '../dom.js';
import { path, send } from '../api.js';
import { pairs, size } from '../format.js';
import { action, badge, card, chips, empty, facts, heading, meter, note, quiet, when } from '../widgets.js';
import { executorTable } from './executors.js';
import { runTable } from './runs.js';

export const route = (n, status) => n.name === status.node ? quiet('this node') : n.path && [n.path, quiet(n.rtt_ms && ` ${+n.rtt_ms.toFixed(1)} ms`)];

// operations are the buttons for a node: the everyday ones, or all.
export function operations(n, all) {
  const held = n.state === 'cordoned' || n.state === 'draining', why = [{ name: 'reason', label: 'Reason' }];
  const op = (label, text, more) => action(label, { title: `${label} ${n.name}`, text, run: body => send(path`/v1/nodes/${n.name}/${label.toLowerCase()}`, body), ...more });
  return [
    (held || all && n.state !== 'ready') && op('Uncordon', 'It takes new runs again.'),
    !held && op('Cordon', 'It takes no new runs. Those that it has go on.', { fields: why }),
    n.state !== 'draining' && op('Drain', 'It takes no new runs, and the data that it holds moves to other nodes.', { fields: why }),
    all && n.role === 'worker' && op('Promote', 'It gets the mesh’s state and keys, and with them every secret. Promote only a machine that you trust.'),
    all && n.role !== 'worker' && op('Demote', 'It becomes a worker, and the mesh’s keys are rotated.', { danger: true }),
    all && op('Remove', 'It is shut out for good, and can come back only as a new node.', {
      danger: true, fields: [{ name: 'force', type: 'checkbox', label: 'Give up the runs and the data that only it has' }],
      run: async ({ force }) => {
        await send(path`/v1/nodes/${n.name}/remove`, { force: Boolean(force) });
        location.hash = '#/';
      },
    }),
  ];
}

export const node = (context, name) => ({
  async load({ status }) {
    const [n, executors, runs] = await Promise.all([context.get(path`/v1/nodes/${name}`), ...['/v1/executors', '/v1/runs?all=true'].map(url => status.quorum ? context.get(url) : [])]);
    return { status, n, executors: executors.filter(e => e.node === name), runs: runs.filter(r => r.node === name).slice(0, 25) };
  },
  view: ({ status, n, executors, runs }) => [
    heading([n.name, badge(n.state)], n.reason, context.admin() && operations(n, true)),
    card('Machine', facts({
      Role: n.name === status.leader ? 'leader' : n.role,
      Slots: meter(n.running, n.slots ?? 0),
      CPUs: n.cpus && [n.cpus, note(`${n.reserved_cpus} reserved`)],
      Memory: n.memory && [size(n.memory), note(`${size(n.reserved_memory)} reserved`)],
      GPUs: chips(n.gpus?.map(gpu => gpu.model || gpu.id)),
      Platform: n.os && `${n.os}/${n.arch}`,
      Build: n.version && h('div.clip', { title: n.version }, n.version),
      Path: route(n, status),
      Addresses: chips(n.addrs),
      Labels: chips(pairs(n.labels)),
      Notes: chips(['roaming', 'metered', 'no_git', 'disk_full'].filter(flag => n[flag]).map(flag => flag.replace('_', ' '))),
      Clock: n.skew_seconds && `${Math.abs(n.skew_seconds)} s ${n.skew_seconds > 0 ? 'ahead' : 'behind'}`,
      'Runs held': n.held,
      Joined: when(n.joined),
    })),
    card('Executors', executorTable(executors, context)),
    card('Latest runs', runTable(runs, empty('None of the mesh’s latest runs was here.'))),
  ],
});
