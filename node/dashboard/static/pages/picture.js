// The mesh as a picture: trusted nodes in the middle, and workers in rings around them.
import { h } from '../dom.js';
import { path } from '../api.js';
import { tone } from '../format.js';

// place returns each node with its position, and the box that holds them.
function place(nodes, wide) {
  const trusted = nodes.filter(n => n.role !== 'worker'), workers = nodes.filter(n => n.role === 'worker');
  const crowded = workers.length > 14, stretch = wide ? 1.55 : 0.85, spots = [];
  // A ring is turned to keep its nodes as far as it can from those inside it.
  const ring = (members, reach, stretch, r) => {
    const clearance = turned => Math.min(...turned.flatMap(a => spots.map(b => Math.round(Math.hypot(a.x - b.x, a.y - b.y)))));
    const turns = [0, 0.5, 0.25, 0.75].map(turn => members.map((node, i) => {
      const angle = 2 * Math.PI * (i + turn) / members.length;
      return { node, r, x: reach * stretch * Math.sin(angle), y: -reach * Math.cos(angle), named: r > 12 };
    }));
    spots.push(...turns.reduce((best, turned) => clearance(turned) > clearance(best) ? turned : best));
  };
  let reach = trusted.length > 1 ? Math.max(84, 19 * trusted.length) : 0;
  ring(trusted, reach, wide ? 1.2 : 1, 25);
  for (let rings = 0; workers.length; rings++) {
    reach += rings ? 36 : wide ? 90 : 120;
    const room = Math.floor(reach / 5);
    ring(workers.splice(0, workers.length > room ? Math.min(room, Math.ceil(workers.length / 2)) : room), reach, stretch, crowded ? 10 : 19);
  }
  const top = Math.min(-110, ...spots.map(s => s.y - (s.named ? 54 : 22))), bottom = Math.max(110, ...spots.map(s => s.y + (s.named ? 68 : 22)));
  const side = Math.max(wide ? 300 : 170, ...spots.map(s => Math.abs(s.x) + (s.named ? 60 : 22)));
  return { spots, viewBox: `${-side} ${top} ${2 * side} ${bottom - top}` };
}

function mark({ node, x, y, r, named }, status) {
  const leads = node.name === status.leader, load = node.slots ? Math.min(1, node.running / node.slots) : 0;
  const about = `${node.name}: ${leads ? 'leader' : node.role}, ${node.state}, ${node.running} of ${node.slots ?? 0} slots`;
  // The table has the same links, so the keyboard passes over these.
  return h('a.node', { key: node.id, href: path`#/nodes/${node.name}`, tabindex: -1, class: `${tone(node.state)} ${node.role} ${leads ? 'leader' : ''}` }, h('title', about),
    h('g', { transform: `translate(${x.toFixed(1)} ${y.toFixed(1)})` },
      h('circle.rim', { r }),
      h('circle.load', { r, pathLength: 1, transform: 'rotate(-90)', style: { 'stroke-dasharray': `${load} 1` } }),
      h('circle.core', { r: r * (named ? 0.72 : 0.55) }),
      named && [h('text.glyph', { y: 4.5 }, leads ? '★' : node.state === 'unreachable' ? '!' : node.role[0].toUpperCase()),
        h('text.name', { y: r + 17 }, node.name.length > 16 ? `${node.name.slice(0, 15)}…` : node.name),
        h('text.about', { y: r + 30 }, node.state !== 'ready' ? node.state : node.name === status.node ? 'you are here' : node.rtt_ms && `${+node.rtt_ms.toFixed(1)} ms`)]));
}

export function picture(status) {
  const { spots, viewBox } = place(status.nodes, innerWidth > 700);
  const here = spots.find(s => s.node.name === status.node), voters = spots.filter(s => s.node.role === 'voter');
  const key = (kind, text) => h('span', h('i', { class: kind }), text);
  return h('div.picture',
    h('svg', { viewBox, role: 'img', 'aria-label': 'The mesh. The table of nodes has the same facts.', class: spots.length > 20 && 'crowded' },
      voters.length > 1 && h('polygon.quorum', { points: voters.map(s => `${s.x},${s.y}`).join(' '), class: !status.quorum && 'bad' }),
      here && spots.filter(s => s !== here && s.node.path).map(s => h('line', { key: `to ${s.node.id}`, class: s.node.path, x1: here.x, y1: here.y, x2: s.x, y2: s.y })),
      spots.map(spot => mark(spot, status))),
    h('div.legend', h('span', '★ leader · Voter · Standby · Worker'), key('ring', 'slots in use'), key('direct', 'direct'), key('tcp', 'over TCP'), key('relay', 'relayed')));
}
