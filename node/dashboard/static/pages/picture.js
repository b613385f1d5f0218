// The mesh as a picture: trusted nodes in the middle, and workers in rings around them.
import { h } from '../dom.js';
import { path } from '../api.js';
import { tone } from '../format.js';

// place returns each node with its position, and the picture's half width and half height.
function place(nodes, wide) {
  const trusted = nodes.filter(n => n.role !== 'worker'), workers = nodes.filter(n => n.role === 'worker');
  const crowded = workers.length > 14, stretch = wide ? 1.55 : 0.85, spots = [];
  const ring = (members, reach, stretch, r, turn) => members.forEach((node, i) => {
    const angle = 2 * Math.PI * (i + turn) / members.length;
    spots.push({ node, r, x: reach * stretch * Math.sin(angle), y: -reach * Math.cos(angle), named: r > 12 });
  });
  let reach = trusted.length > 1 ? Math.max(72, 17 * trusted.length) : 0;
  ring(trusted, reach, wide ? 1.2 : 1, 25, 0);
  for (let rings = 0; workers.length; rings++) {
    reach += rings ? 36 : wide ? 88 : 120;
    const room = Math.floor(reach / 5);
    ring(workers.splice(0, workers.length > room ? Math.min(room, Math.ceil(workers.length / 2)) : room), reach, stretch, crowded ? 10 : 19, workers.length % 2 ? 0.3 : 0.5);
  }
  return { spots, width: Math.max(reach * stretch + 60, wide ? 300 : 170), height: Math.max(reach + (crowded ? 22 : 62), 130) };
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
  const { spots, width, height } = place(status.nodes, innerWidth > 700);
  const here = spots.find(s => s.node.name === status.node), voters = spots.filter(s => s.node.role === 'voter');
  const key = (kind, text) => h('span', h('i', { class: kind }), text);
  return h('div.picture',
    h('svg', { viewBox: `${-width} ${-height} ${2 * width} ${2 * height}`, role: 'img', 'aria-label': 'The mesh. The table of nodes has the same facts.', class: spots.length > 20 && 'crowded' },
      voters.length > 1 && h('polygon.quorum', { points: voters.map(s => `${s.x},${s.y}`).join(' '), class: !status.quorum && 'bad' }),
      here && spots.filter(s => s !== here && s.node.path).map(s => h('line', { key: `to ${s.node.id}`, class: s.node.path, x1: here.x, y1: here.y, x2: s.x, y2: s.y })),
      spots.map(spot => mark(spot, status))),
    h('div.legend', h('span', '★ leader · Voter · Standby · Worker'), key('ring', 'slots in use'), key('direct', 'direct'), key('tcp', 'over TCP'), key('relay', 'relayed')));
}
