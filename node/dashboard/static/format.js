// Values as words.

export const count = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;
export const sum = (list, of) => list.reduce((total, item) => total + (of(item) || 0), 0);
export const pairs = map => Object.entries(map ?? {}).map(([key, value]) => `${key}=${value}`);
export const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);
export const tokens = used => used && `${(used.input ?? 0).toLocaleString('en')} in, ${(used.output ?? 0).toLocaleString('en')} out`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function span(ms) {
  const s = Math.max(0, ms) / 1000, two = (big, small, per, n) => `${Math.floor(n / per)}${big} ${Math.floor(n % per)}${small}`;
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  if (s < 60) return `${Math.floor(s)} s`;
  if (s < 3600) return two('m', 's', 60, s);
  return s < 86400 ? two('h', 'm', 60, s / 60) : two('d', 'h', 24, s / 3600);
}

export const lasted = (from, to) => from && span((to ? Date.parse(to) : Date.now()) - Date.parse(from));

export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000, far = Math.abs(seconds);
  if (far < 5) return 'just now';
  const [per, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's']].find(([per]) => far >= per);
  return seconds > 0 ? `${Math.floor(far / per)} ${unit} ago` : `in ${Math.floor(far / per)} ${unit}`;
}

// command quotes arguments as a shell would need them.
export const command = argv => (argv ?? []).map(word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`).join(' ');

// outcome is a run's state, with the exit code of one that exited.
export const outcome = run => run.state === 'exited' ? `exit ${run.exit_code ?? 0}` : run.state;

const tones = {
  good: ['ready', 'exit 0', 'verified', 'active', 'done'],
  busy: ['running', 'checking'],
  warn: ['degraded', 'cordoned', 'draining', 'queued', 'waiting', 'unverified', 'gated', 'stopped', 'exposed'],
  bad: ['unreachable', 'failed', 'lost', 'quarantined', 'contradicted', 'held'],
};

export const tone = state => Object.keys(tones).find(name => tones[name].includes(state)) ?? (state.startsWith('exit ') ? 'bad' : 'idle');
