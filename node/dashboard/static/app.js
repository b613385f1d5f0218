// The frame around every page: signing in, the routes, and refreshing.
//
// A page is a function of its context and the rest of its path. It returns load, which fetches
// what it shows, and view, which describes that. Its context's signal ends when it is left.
import { h, render } from './dom.js';
import { get, session, signIn, signOut } from './api.js';
import { badge, banner, button, empty, failure } from './widgets.js';
import { login } from './pages/login.js';
import { mesh } from './pages/mesh.js';
import { node } from './pages/node.js';
import { runs } from './pages/runs.js';
import { run } from './pages/run.js';
import { plans, plan } from './pages/plan.js';
import { executors } from './pages/executors.js';
import { grants } from './pages/grants.js';
import { credentials } from './pages/credentials.js';
import { audit } from './pages/audit.js';

const REFRESH_MS = 2000;
const sections = [
  { path: 'nodes', title: 'Mesh', all: mesh, one: node, icon: 'M14.5 5.5a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0M7.5 18a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0M21.5 18a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0M10.7 7.8l-4.4 8M13.3 7.8l4.4 8M7.5 18h9' },
  { path: 'runs', title: 'Runs', all: runs, one: run, icon: 'M4 6l6 6-6 6M13 18h7' },
  { path: 'plans', title: 'Plans', all: plans, one: plan, icon: 'M3 9h6v6H3zM15 3h6v6h-6zM15 15h6v6h-6zM9 12h3M15 6h-3v12h3' },
  { path: 'executors', title: 'Executors', all: executors, icon: 'M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9' },
  { path: 'grants', title: 'Grants', all: grants, icon: 'M12 3l8 3v6c0 4.5-3.5 8-8 9-4.5-1-8-4.5-8-9V6zM9 12l2 2 4-4' },
  { path: 'credentials', title: 'Credentials', all: credentials, admin: true, icon: 'M11 16a4 4 0 1 1-8 0 4 4 0 0 1 8 0M10 13l10-9M16.5 7.5l3 3' },
  { path: 'audit', title: 'Audit', all: audit, admin: true, icon: 'M5 3h14v18H5zM9 8h6M9 12h6M9 16h3' },
];

const root = document.getElementById('app');
let me, status, current, timer;

function draw() {
  const { section, page, data, error } = current;
  if (!section) return render(root, page.view(data, error));
  const theme = document.documentElement.dataset.theme ?? 'auto';
  render(root,
    h('button.skip', { onclick: () => root.querySelector('main').focus() }, 'Skip to the page'),
    h('aside',
      h('a.brand', { href: '#/' }, h('img', { src: '/ui/icon.svg', alt: '' }), 'cloopd'),
      h('nav', { 'aria-label': 'Sections' }, sections.filter(s => !s.admin || me?.access === 'admin').map(s =>
        h('a', { href: `#/${s.path}`, 'aria-current': s === section && 'page' }, h('svg', { viewBox: '0 0 24 24', 'aria-hidden': 'true' }, h('path', { d: s.icon })), s.title))),
      h('footer',
        me && h('div.who', h('div', me.name), h('div.note', `${me.access} through ${status.node}`)),
        status && (error?.code === 'unavailable' ? badge('not current', 'warn') : badge('live', 'good')),
        h('div.actions', h('button', { onclick: () => { setTheme({ auto: 'dark', dark: 'light' }[theme]); draw(); } }, `Theme: ${theme}`),
          button('Sign out', () => signOut().then(navigate, error => { current.error = error; draw(); }))))),
    h('main', { key: current, tabindex: -1 },
      failure(error),
      status?.quorum === false && banner('bad', `The mesh has no quorum. Missing: ${status.missing?.join(', ') || 'a leader'}.`, status.advice),
      status?.problem && banner('warn', `${status.node}: ${status.problem}`),
      h('div.page', { key: 'page' }, data ? page.view(data) : !error && empty('Loading…'))));
}

function setTheme(name) {
  if (name) localStorage.theme = document.documentElement.dataset.theme = name;
  else delete document.documentElement.dataset.theme, delete localStorage.theme;
}

async function refresh() {
  clearTimeout(timer);
  const mine = current, turn = ++mine.turn, { signal } = mine.leave;
  let data, error;
  try {
    if (mine.section) [me, status] = await Promise.all([me ?? get('/v1/whoami', signal), get('/v1/status', signal)]);
    data = await mine.page.load({ me, status });
  } catch (thrown) {
    error = thrown;
  }
  if (signal.aborted || turn !== mine.turn) return;
  if (Boolean(session()) !== Boolean(mine.section)) return navigate();
  Object.assign(mine, { data: data ?? mine.data, error });
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  draw();
}

async function navigate() {
  let refused;
  const code = /^#login=(\w+)$/.exec(location.hash)?.[1];
  if (code) {
    const back = sessionStorage.getItem('return');
    sessionStorage.removeItem('return');
    history.replaceState(null, '', `/${back ?? ''}`);
    // On a shared listener only a login that this tab began counts, or a link could sign it in as someone else.
    if (back !== null || location.protocol === 'http:') await signIn({ code }).catch(error => { refused = error; });
    me = null;
  }
  current?.leave.abort();
  const leave = new AbortController();
  const [, name, id] = location.hash.split('/').map(part => new URLSearchParams(`part=${part}`).get('part'));
  const context = { signal: leave.signal, get: url => get(url, leave.signal), draw, refresh, admin: () => me?.access === 'admin', runner: () => me?.access !== 'viewer' };
  const section = session() && (sections.find(s => s.path === name) ?? sections[0]);
  if (!section) me = status = null;
  current = { section, leave, turn: 0, page: section ? (id && section.one || section.all)(context, id) : login(context, refused) };
  document.title = [section && (id || section.title), 'cloopd'].filter(Boolean).join(' · ');
  draw();
  scrollTo(0, 0);
  await refresh();
}

setTheme(localStorage.theme);
addEventListener('hashchange', async () => {
  await navigate();
  if (document.activeElement === document.body) root.querySelector('main')?.focus({ preventScroll: true });
});
addEventListener('changed', refresh);
document.addEventListener('visibilitychange', () => document.hidden || refresh());
addEventListener('keydown', event => {
  const box = root.querySelector('input[type=search]');
  if (event.key !== '/' || !box || event.target.closest('input, dialog')) return;
  event.preventDefault();
  box.focus();
});
navigate();
