import { h } from '../dom.js';
import { signIn } from '../api.js';
import { failure } from '../widgets.js';

// refusal takes the reason that the node left, if it turned an OIDC login down.
function refusal() {
  const text = /__Host-cloopd-refused=([^;]*)/.exec(document.cookie)?.[1];
  if (!text) return null;
  document.cookie = '__Host-cloopd-refused=; Path=/; Secure; Max-Age=0';
  return { message: decodeURIComponent(text) };
}

export function login(context, refused = refusal()) {
  async function onsubmit(event) {
    event.preventDefault();
    await signIn({ token: event.target.token.value }).catch(error => { refused = error; });
    context.refresh();
  }
  return {
    load: () => context.get('/auth/methods'),
    view: (methods, error) => h('main.login', h('div.card',
      h('img', { src: '/ui/icon.svg', alt: '' }), h('h1', 'Sign in to cloopd'), failure(refused ?? error),
      methods?.oidc && h('a.button.primary', { href: '/auth/login', onclick: () => sessionStorage.setItem('return', location.hash) }, 'Continue with single sign-on'),
      methods?.token && h('form', { key: 'token', onsubmit },
        h('label', 'API token', h('input', { name: 'token', type: 'password', required: true, autocomplete: 'off' })),
        h('button', { type: 'submit', class: !methods.oidc && 'primary' }, 'Sign in'),
        h('div.note', 'An admin makes one with ', h('code', 'cloopd token create'), '.')),
      methods && !methods.token && h('p', 'Open the link that ', h('code', 'cloopd ui'), ' printed. Each link works once; press Enter in its terminal for another.'))),
  };
}
