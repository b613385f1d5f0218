import { h } from '../dom.js';
import { path, send } from '../api.js';
import { command, count, outcome, pairs, sentence, size, sum } from '../format.js';
import { action, badge, card, chips, empty, heading, meter, nodeLink, note, once, quiet, search, table, tile, when } from '../widgets.js';
import { operations, route } from './node.js';
import { picture } from './picture.js';

const invite = () => action('Invite a node', {
  title: 'Invite a node', primary: true,
  fields: [
    { name: 'ttl', label: 'Good for', options: ['15m', '1h', '24h'] },
    { name: 'uses', label: 'Nodes that may join', type: 'number', value: 1, min: 1, max: 1000, required: true },
    { name: 'voter', label: 'Trust it with the mesh’s state and keys', type: 'checkbox' },
  ],
  run: ({ ttl, uses, voter }) => send('/v1/invites', { ttl, uses: Number(uses), voter: Boolean(voter) }),
  show: ({ token }) => once('Run this on the new machine. It is not shown again.', `cloopd up --join ${token}`),
});

function tiles({ nodes, quorum, tolerates, running, queued }) {
  const ready = nodes.filter(n => n.state === 'ready'), voters = nodes.filter(n => n.role === 'voter').length;
  if (!quorum) return null; // only a leader knows these
  return h('div.tiles',
    tile('Nodes ready', [ready.length, quiet(` / ${nodes.length}`)], `${count(sum(ready, n => n.cpus), 'CPU')}, ${size(sum(ready, n => n.memory))}`, ready.length < nodes.length ? 'warn' : 'good'),
    tile('Can lose', [tolerates, quiet(tolerates === 1 ? ' voter' : ' voters')], `of ${voters}, and go on`, tolerates ? 'good' : 'warn'),
    tile('Running', running, `on ${count(sum(nodes, n => n.state === 'unreachable' ? 0 : n.slots), 'slot')}`, running ? 'busy' : 'idle'),
    tile('Queued', queued, queued ? h('a', { href: '#/runs' }, 'see why') : 'nothing waits', queued ? 'warn' : 'idle'));
}

const latest = runs => !runs?.length ? empty(runs ? 'Nothing has run yet.' : 'The runs cannot be listed now.', runs && 'cloopd run -- make test') :
  h('div.feed', runs.map(run => h('a', { key: run.id, href: path`#/runs/${run.id}` },
    h('div', h('div.mono.clip', command(run.argv)), note([[run.id, run.node].filter(Boolean).join(' · '), ' · ', when(run.submitted)])), badge(outcome(run)))));

export function mesh(context) {
  let filter = '';
  const matches = n => [n.name, n.role, n.state, n.arch, ...pairs(n.labels)].join(' ').includes(filter);
  return {
    // Without a quorum there may be no list, and the picture matters most then.
    load: async ({ status }) => ({ status, runs: status.quorum ? await context.get('/v1/runs?all=true&limit=8').catch(() => null) : null }),
    view: ({ status, runs }) => [
      heading('Mesh', status.quorum && `Led by ${status.leader}, and able to lose ${count(status.tolerates, 'voter')}. ${sentence(status.advice ?? '')}`, context.admin() && invite()),
      tiles(status),
      h('div.split', card(`As ${status.node} sees it`, picture(status)), card('Latest runs', latest(runs), h('a', { href: '#/runs' }, 'All runs'))),
      card('Nodes', table(status.nodes.filter(matches), n => n.id, {
        Name: n => [nodeLink(n.name), note(n.os && `${n.os}/${n.arch}`)],
        State: n => [badge(n.state), note(n.reason)],
        Role: n => n.name === status.leader ? 'leader' : n.role,
        Slots: n => status.quorum && meter(n.running, n.slots ?? 0),
        Path: n => route(n, status),
        Labels: n => chips(pairs(n.labels)),
        '': n => context.admin() && operations(n),
      }, empty('No node matches.')), search('Filter nodes', text => { filter = text; context.draw(); })),
    ],
  };
}
