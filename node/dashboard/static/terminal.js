// A shell inside a running box.
import { h, make, render } from './dom.js';
import { path, socket } from './api.js';
import { button } from './widgets.js';

const MOST_BYTES = 16 << 10;
const SHELL = ['sh', '-c', 'export TERM=xterm-256color; command -v bash >/dev/null && exec bash; exec sh'];

export function terminalView(run, signal) {
  const frame = make(h('iframe', { src: '/ui/terminal.html', title: 'Terminal', onload: ready })), bar = make(h('div.bar'));
  let terminal, connection;
  const send = message => connection?.readyState === WebSocket.OPEN && connection.send(JSON.stringify(message));
  const show = (text, action) => render(bar, h('span.state', { role: 'status' }, text), action);
  const idle = text => show(text, button('Open a shell', connect, 'primary'));

  function ready() {
    terminal = frame.contentWindow.terminal;
    terminal.onResize(({ rows, cols }) => send({ size: { rows, cols } }));
    terminal.onData(text => {
      const bytes = new TextEncoder().encode(text);
      for (let at = 0; at < bytes.length; at += MOST_BYTES) send({ data: btoa(String.fromCharCode(...bytes.subarray(at, at + MOST_BYTES))) });
    });
    // The shell has Tab, so the keyboard needs another way out.
    terminal.attachCustomKeyEventHandler(event => !(event.key === 'Tab' && event.shiftKey));
    idle('A shell can change what the run does, and the audit trail records that it was opened.');
  }

  function connect() {
    let ending = 'The session ended.';
    connection = socket(path`/v1/runs/${run}/attach`, 'cloopd-attach');
    connection.onopen = () => send({ argv: SHELL, write: true, terminal: { rows: terminal.rows, cols: terminal.cols } });
    connection.onclose = () => idle(ending);
    connection.onmessage = ({ data }) => {
      const { stdout, stderr, exit, error } = JSON.parse(data);
      if (stdout ?? stderr) terminal.write(Uint8Array.from(atob(stdout ?? stderr), c => c.charCodeAt(0)));
      if (exit ?? error) ending = error?.message ?? exit.message ?? `The shell exited with ${exit.code}.`;
    };
    show('Shift+Tab leaves the terminal.', button('Close the shell', () => connection.close()));
    terminal.reset();
    terminal.focus();
  }

  signal.addEventListener('abort', () => connection?.close());
  return make(h('div.console', frame, bar));
}
