import { path, send } from '../api.js';
import { action, badge, card, chips, empty, heading, note, once, quiet, table, when } from '../widgets.js';

const newToken = () => action('New token', {
  title: 'New API token', primary: true,
  fields: [
    { name: 'name', label: 'Name', required: true },
    { name: 'role', label: 'Role', options: ['viewer', 'runner', 'admin'] },
    { name: 'projects', label: 'Only these projects, if any', placeholder: 'web, api' },
    { name: 'ttl', label: 'Good for', value: '720h', required: true },
  ],
  run: ({ projects, ...rest }) => send('/v1/tokens', { ...rest, projects: projects.split(/[\s,]+/).filter(Boolean) }),
  show: ({ token }) => once('This is the token. It is not shown again.', token),
});

export const credentials = context => ({
  load: () => Promise.all([context.get('/v1/secrets'), context.get('/v1/tokens')]),
  view: ([secrets, tokens]) => [
    heading('Credentials', 'By name only: no value can be read back.', newToken()),
    card('Secrets', table(secrets, s => s.name, {
      Secret: s => [s.name, ' ', s.exposed && badge('exposed'), note(s.exposed)],
      Kind: s => [s.kind, note(s.host)],
      'Granted to': s => chips(s.projects) || quiet('no project'),
      Changed: s => [when(s.changed), note(`version ${s.version}, by ${s.by}`)],
      '': s => action('Remove', { title: `Remove the secret ${s.name}`, text: 'Its value cannot be brought back.', danger: true, run: () => send(path`/v1/secrets/${s.name}`, {}, 'DELETE') }),
    }, empty('There are no secrets.', 'cloopd secret add NAME --kind env'))),
    card('API tokens', table(tokens, t => t.name, {
      Token: t => [t.name, note(`by ${t.by}`)],
      Role: t => t.role,
      Projects: t => chips(t.projects) || quiet(t.all_projects ? 'reads all' : 'its own'),
      Expires: t => when(t.expires) || quiet('never'),
      '': t => action('Revoke', { title: `Revoke the token ${t.name}`, text: 'It stops working, and its unfinished runs are killed.', danger: true, run: () => send(path`/v1/tokens/${t.name}`, {}, 'DELETE') }),
    }, empty('There are no tokens.'))),
  ],
});
