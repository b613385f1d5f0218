import { h } from '../dom.js';
import { path, send } from '../api.js';
import { command, count, lasted, outcome, pairs, size, tokens } from '../format.js';
import { action, badge, banner, card, chips, choice, empty, facts, heading, nodeLink, note, runLink, table, when } from '../widgets.js';
import { diffView } from '../diff.js';
import { LogView } from '../log.js';
import { terminalView } from '../terminal.js';
import { runTable } from './runs.js';

const active = run => run.state === 'queued' || run.state === 'running';
const outside = url => /^https?:\/\//.test(url) ? h('a', { href: url, rel: 'noreferrer' }, url) : url;

function controls(run, context) {
  const url = op => path`/v1/runs/${run.id}/${op}`;
  if (run.state === 'quarantined') return context.admin() && action('Release', { title: `Release ${run.id}`, text: 'It has taken two nodes down with it, and may do so again.', danger: true, run: () => send(url('release')) });
  if (!active(run)) return action('Retry', { title: `Retry ${run.id}`, text: 'The same request starts again, as a new run.', run: async () => { location.hash = path`#/runs/${(await send(url('retry'))).id}`; } });
  return action('Stop', {
    title: `Stop ${run.id}`, danger: true, fields: [{ name: 'signal', label: 'Signal', options: ['terminate', 'interrupt', 'kill'] }], run: body => send(url('stop'), body),
  });
}

const waiting = run => card('Why it waits', table(run.waiting?.toSorted((a, b) => !a.busy - !b.busy), (_, i) => i, {
  Executor: w => nodeLink(w.executor.split('/')[0], w.executor),
  Constraint: w => badge(w.constraint, w.busy ? 'warn' : 'idle'),
  Why: w => w.detail,
  Fix: w => w.fix && h('code', w.fix),
}, empty('It is next in line.')));

const attempts = run => card('Attempts', table(run.attempts, a => a.number, {
  '#': a => a.number,
  Where: a => nodeLink(a.node, a.executor),
  Outcome: a => [badge(a.lost ? 'lost' : a.outcome ? outcome(a.outcome) : 'running'), note(a.lost ?? a.outcome?.reason)],
  Started: a => when(a.started),
  Took: a => lasted(a.started, a.ended),
  Copies: a => chips(a.copies),
  Refused: a => [
    a.outcome?.blocked?.map(b => h('div', `${b.host} × ${b.count}`, note(b.fix))),
    a.refusals?.map(d => h('div', `${d.action} ${d.target}`, note(d.refused))),
  ],
}));

const summary = (run, result) => h('section.card', { key: 'summary' }, h('pre.command', { tabindex: 0 }, command(run.argv)), facts({
  Where: nodeLink(run.node, run.executor),
  By: run.caller,
  Project: run.project,
  Group: runLink(run.group),
  Item: run.item,
  Runs: chips(pairs(run.states)),
  Submitted: when(run.submitted),
  Took: lasted(run.attempts[0]?.started, run.ended),
  Image: run.image,
  Workspace: run.workspace?.kind,
  Network: run.network,
  Limits: chips([run.cpus && count(run.cpus, 'CPU'), run.memory && size(run.memory), run.gpus && count(run.gpus, 'GPU'), run.timeout].filter(Boolean)),
  Grants: chips(run.grants),
  Tokens: tokens(run.tokens),
  Changes: result?.changes && `${count(result.changes.files, 'file')}, ${count(result.changes.commits, 'commit')}`,
  Pushed: result?.pushed,
  'Pull request': result?.pull_request && outside(result.pull_request),
}));

export function run(context, ref) {
  let tab = 'Log', picked, log, diff, terminal;
  context.signal.addEventListener('abort', () => log?.close());

  // A panel stays in the page once it is made, so that a shell outlasts a look at the log.
  function panels(run) {
    const attempt = run.attempts[(picked ?? run.attempts.length) - 1], { id } = run, { number } = attempt;
    const tabs = ['Log', attempt.outcome?.changes && 'Diff', (terminal || run.state === 'running' && context.runner()) && 'Terminal'].filter(Boolean);
    if (!tabs.includes(tab)) tab = 'Log';
    if (log?.attempt !== number) {
      log?.close();
      [log, diff] = [new LogView(id, number), null];
    }
    if (tab === 'Diff') diff ??= diffView(id, number, context.signal);
    if (tab === 'Terminal') terminal ??= terminalView(id, context.signal);
    return h('section.card', { key: 'panels' },
      h('header', choice('View', tabs, tab, chosen => { tab = chosen; context.draw(); }),
        run.attempts.length > 1 && h('div.actions', note('Attempt'), choice('Attempt', run.attempts.map(a => a.number), number, chosen => { picked = chosen; context.draw(); }))),
      Object.entries({ Log: log.element, Diff: diff, Terminal: terminal }).map(([name, panel]) => h('div', { key: name, hidden: name !== tab }, panel)));
  }

  return {
    async load() {
      const run = await context.get(path`/v1/runs/${ref}`);
      ref = run.id;
      return { run, members: run.runs && await context.get(path`/v1/runs?all=true&group=${run.id}`) };
    },
    view({ run, members }) {
      const result = run.attempts.at(-1)?.outcome;
      return [
        heading([h('span.mono', run.id), badge(outcome(run))], run.reason, context.runner() && controls(run, context)),
        run.stale && banner('warn', 'This is the node’s own copy, for lack of a quorum. It may be out of date.'),
        result?.refused && banner('bad', result.refused),
        summary(run, result),
        !members && (run.state === 'queued' || run.waiting) && waiting(run),
        members ? card(members.length < run.runs ? `${members.length} of its runs` : 'Its runs', runTable(members)) : run.attempts.length > 0 && [panels(run), attempts(run)],
      ];
    },
  };
}
