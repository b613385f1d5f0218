// The public API, as the session's owner. The session is in this origin's storage, which no other port can read.

const KEY = 'cloopd-session';
export const session = () => localStorage.getItem(KEY);

// path is a tag for template strings that escapes what is put in them.
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

// open returns a successful response, or throws the API's refusal.
export async function open(method, url, body, signal) {
  const used = session();
  let response;
  try {
    response = await fetch(url, { method, signal, body: body && JSON.stringify(body), headers: used ? { Authorization: `Bearer ${used}` } : {} });
  } catch (error) {
    throw signal?.aborted ? error : { code: 'unavailable', message: 'cloopd does not answer' };
  }
  if (response.ok) return response;
  if (response.status === 401 && !url.startsWith('/auth/') && session() === used) localStorage.removeItem(KEY);
  throw (await response.json().catch(() => null))?.error ?? { message: `cloopd answered ${response.status}` };
}

export const get = async (url, signal) => (await open('GET', url, null, signal)).json();
export const send = async (url, body = {}, method = 'POST') => (await open(method, url, body)).json();

export async function signIn(proof) {
  localStorage.setItem(KEY, (await send('/auth/session', proof)).session);
}

export async function signOut() {
  await send('/auth/session', {}, 'DELETE');
  localStorage.removeItem(KEY);
}

// chunks yields a response's bytes. Leaving the loop ends the request.
export async function* chunks(url, signal) {
  const reader = (await open('GET', url, null, signal)).body.getReader();
  try {
    for (let part; !(part = await reader.read()).done;) yield part.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

export const socket = (url, protocol) => new WebSocket(location.origin.replace('http', 'ws') + url, [protocol, `bearer.${session()}`]);
