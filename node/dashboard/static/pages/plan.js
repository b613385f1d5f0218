import { h } from '../dom.js';
import { path, send } from '../api.js';
import { command, count, tokens, tone } from '../format.js';
import { action, badge, card, chips, empty, facts, heading, meter, note, runLink, search, table } from '../widgets.js';

// A box of the graph, the distances between boxes, and the most tasks that are drawn or listed.
const WIDE = 184, TALL = 62, ACROSS = 232, DOWN = 80, MOST = 300;
const MOST_PROJECTS = 50;

const progress = plan => meter(plan.tasks.filter(t => t.state === 'done' || t.state === 'skipped').length, plan.tasks.length);
const needsPerson = task => ['gated', 'failed', 'held', 'quarantined'].includes(task.state);

export function plans(context) {
  let filter = '';
  return {
    async load() {
      const projects = (await context.get('/v1/projects')).filter(p => p.name.includes(filter));
      const found = await Promise.all(projects.slice(0, MOST_PROJECTS).map(p =>
        context.get(path`/v1/projects/${p.name}/plan`).catch(error => ['forbidden', 'not_found'].includes(error.code) ? null : Promise.reject(error))));
      return { plans: found.filter(plan => plan?.tasks.length), unread: projects.length - found.length };
    },
    view: ({ plans, unread }) => [
      heading('Plans', 'A project’s goal, and the tasks that lead to it.'),
      card('Projects with a plan', table(plans, p => p.project, {
        Project: p => h('a', { href: path`#/plans/${p.project}` }, p.project),
        State: p => badge(p.state),
        Goal: p => h('div.clip', p.goal),
        Finished: progress,
        'Needs a person': p => p.tasks.some(needsPerson) && count(p.tasks.filter(needsPerson).length, 'task'),
      }, empty('No project has a plan.', 'cloopd task add --help')), search('Filter projects', text => { filter = text; context.refresh(); })),
      unread > 0 && note(`${count(unread, 'more project')} may have plans. Filter by name to see them.`),
    ],
  };
}

// layOut puts each task one column after the last that it follows, and near their rows.
function layOut(tasks) {
  const byID = new Map(tasks.map(task => [task.id, { task }])), columns = [];
  const depth = box => {
    box.before ??= (box.task.after ?? []).map(id => byID.get(id)).filter(Boolean);
    return box.column ??= Math.max(-1, ...box.before.map(depth)) + 1;
  };
  for (const box of byID.values()) (columns[depth(box)] ??= []).push(box);
  const rows = Math.max(...columns.map(column => column.length));
  const pull = box => box.before.reduce((y, other) => y + other.y / box.before.length, 0);
  for (const column of columns) {
    column.sort((a, b) => pull(a) - pull(b)).forEach((box, i) => Object.assign(box, { x: box.column * ACROSS, y: (i + (rows - column.length) / 2) * DOWN }));
  }
  return { boxes: columns.flat(), width: (columns.length - 1) * ACROSS + WIDE, height: (rows - 1) * DOWN + TALL };
}

function graph(tasks, chosen, choose) {
  const { boxes, width, height } = layOut(tasks), px = sizes => Object.fromEntries(Object.entries(sizes).map(([name, n]) => [name, `${n}px`]));
  const edge = (from, to) => `M${from.x + WIDE} ${from.y + TALL / 2}H${to.x - ACROSS + WIDE}C${to.x - 20} ${from.y + TALL / 2} ${to.x - 28} ${to.y + TALL / 2} ${to.x} ${to.y + TALL / 2}`;
  return h('div.graph', h('div', { style: px({ width, height }) },
    h('svg', { 'aria-hidden': 'true' }, h('path', { d: boxes.flatMap(box => box.before.map(from => edge(from, box))).join('') })),
    boxes.map(({ task, x, y }) => h('button.task', {
      key: task.id, class: tone(task.state), title: task.title, 'aria-pressed': String(task === chosen), onclick: () => choose(task.id), style: px({ left: x, top: y, width: WIDE, height: TALL }),
    }, h('span.clip', task.title), h('span', h('span.note.clip', task.id), badge(task.state))))));
}

export function plan(context, project) {
  let picked, filter = '';
  const pick = id => { picked = id; context.draw(); };
  const op = (task, label, text) => action(label, {
    title: `${label} “${task.title}”`, text, primary: label === 'Approve', run: () => send(path`/v1/projects/${project}/tasks/${task.id}/${label.toLowerCase()}`),
  });
  const operations = task => context.runner() && [
    task.gate && !task.approved_by && op(task, 'Approve', 'It runs once the tasks that it follows have finished.'),
    !['draft', 'pending', 'gated'].includes(task.state) && op(task, 'Reset', 'It starts again. If it has a run at work, that is killed.'),
    !['done', 'skipped'].includes(task.state) && op(task, 'Skip', 'The tasks that follow it go on without its work.'),
  ];
  const details = task => card(`Task ${task.id}: ${task.title}`, [
    facts({
      State: [badge(task.state), note(task.reason)], After: chips(task.after), Run: runLink(task.run), 'Check run': runLink(task.check_run),
      Command: task.command && h('code', command(task.command)), Harness: task.harness, Check: task.check && h('code', task.check),
      Changed: task.files && count(task.files, 'file'), Tokens: tokens(task.tokens), 'Approved by': task.approved_by, 'Added by': task.added_by,
    }),
    [task.description, task.summary].map(text => text && h('p.prose', text)),
  ], operations(task));

  return {
    load: () => context.get(path`/v1/projects/${project}/plan`),
    view(plan) {
      const { tasks } = plan, matching = tasks.filter(t => [t.id, t.title, t.state].join(' ').includes(filter));
      const chosen = tasks.find(t => t.id === picked) ?? tasks.find(needsPerson) ?? tasks.find(t => t.state === 'running') ?? tasks[0];
      return [
        heading([project, badge(plan.state)], plan.goal, context.runner() && plan.state === 'running' && action('Stop', {
          title: `Stop the plan of ${project}`, text: 'Its runs are killed, and no task starts until cloopd task start.', danger: true, run: () => send(path`/v1/projects/${project}/plan/stop`),
        })),
        h('section.card', { key: 'graph' },
          facts({ Finished: progress(plan), Stopped: plan.stopped, Harness: plan.harness, 'At once': plan.parallel, Tokens: plan.tokens.input && tokens(plan.tokens), Budget: plan.budget?.toLocaleString('en') }),
          matching.length ? graph(matching.slice(0, MOST), chosen, pick) : empty('There is no task to show.')),
        matching.length > MOST && note(`These are the first ${MOST} of ${count(matching.length, 'task')}. The filter below finds the others.`),
        chosen && details(chosen),
        card('Tasks', table(matching.slice(0, MOST), t => t.id, {
          Task: t => [t.title, note(t.id)], State: t => [badge(t.state), note(t.reason)], After: t => chips(t.after), Run: t => runLink(t.run), '': operations,
        }), search('Filter tasks', text => { filter = text; context.draw(); })),
      ];
    },
  };
}
