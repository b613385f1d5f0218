import { path, send } from '../api.js';
import { pairs } from '../format.js';
import { action, badge, card, chips, empty, heading, nodeLink, note, quiet, runLink, table, when } from '../widgets.js';

const KILLED = 'A run is killed if it has something that cannot be taken back, such as a secret in its environment.';
const kill = [{ name: 'kill', type: 'checkbox', label: 'Kill it in any case' }];

// terms lists every value in a grant's part, so that no permission goes unshown.
const terms = part => Object.entries(part).flatMap(([name, value]) =>
  value?.constructor === Object ? terms(value) : value === true ? name : `${name} ${[value].flat().map(v => v?.constructor === Object ? Object.values(v).join('–') : v).join(', ')}`);

const kindOf = grant => ['secret', 'egress', 'device', 'interface', 'folder'].find(kind => grant[kind]);

export const grants = context => ({
  load: () => Promise.all([context.get('/v1/projects'), context.get('/v1/leases')]),
  view: ([projects, leases]) => [
    heading('Grants and leases', 'A grant lets a project use something. A lease is one attempt’s use of its grants.'),
    card('Leases', table(leases, l => l.id, {
      Run: l => [runLink(l.run), quiet(l.id.slice(l.run.length))],
      State: l => [badge(l.state), note(l.failure ?? l.revoked?.map(r => `${r.grants?.join(', ') ?? 'all'} revoked by ${r.by}`).join('; '))],
      Project: l => l.project,
      Node: l => nodeLink(l.node),
      Grants: l => chips(l.grants),
      'Unless renewed': l => l.state === 'active' && l.ends && ['ends ', when(l.ends)],
      '': l => context.runner() && l.state === 'active' && action('Revoke', {
        title: `Revoke the lease ${l.id}`, text: `The attempt loses all its grants. ${KILLED}`, danger: true, fields: kill,
        run: ({ kill }) => send(path`/v1/leases/${l.id}/revoke`, { kill: Boolean(kill) }),
      }),
    }, empty('No run holds a lease.'))),
    card('Grants', table(projects.flatMap(p => (p.grants ?? []).map(g => ({ ...g, project: p.name }))), g => [g.project, g.name, g.node].join('/'), {
      Grant: g => [g.name, note(kindOf(g))],
      Project: g => g.project,
      Allows: g => chips(terms(g[kindOf(g)] ?? {})),
      On: g => nodeLink(g.node) || chips(pairs(g.node_labels)) || quiet('any node'),
      Expires: g => when(g.expires) || quiet('never'),
      '': g => context.admin() && action('Revoke', {
        title: `Revoke ${g.name} from ${g.project}`, text: `Runs that hold it lose it too. ${KILLED}`, danger: true, fields: kill,
        run: ({ kill }) => send(path`/v1/projects/${g.project}/grants/${g.name}?node=${g.node ?? ''}&kill=${Boolean(kill)}`, {}, 'DELETE'),
      }),
    }, empty('No project has a grant.', 'cloopd secret grant NAME --project P'))),
    projects.length > 0 && card('Projects', table(projects, p => p.id, {
      Project: p => p.name,
      Owner: p => p.owner_name,
      Members: p => chips(p.members?.map(m => m.name)),
      Rules: p => chips([p.executor && `bound to ${p.executor}`, ...pairs(p.node_labels), ...terms(p.ceiling ?? {})].filter(Boolean)),
    })),
  ],
});
