// The inside of the terminal's frame. It only draws: the page that holds it has the connection.
import { Terminal } from './xterm/xterm.js';
import { FitAddon } from './xterm/addon-fit.js';

const screen = document.getElementById('screen'), fit = new FitAddon();
window.terminal = new Terminal({
  fontFamily: 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace', fontSize: 13, cursorBlink: true, scrollback: 5000,
  theme: { background: '#0e1018', foreground: '#d9dcea' },
  linkHandler: { activate() {} }, // a box is hostile, and so are its links
});
window.terminal.loadAddon(fit);
window.terminal.open(screen);
fit.fit();
new ResizeObserver(() => screen.clientHeight && fit.fit()).observe(screen);
