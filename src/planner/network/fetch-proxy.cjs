// Sends fetch through the sandbox's proxy on a Node that does not know NODE_USE_ENV_PROXY.
// It confines nothing: without it, fetch just finds no network. Every Node loads this file, so
// its syntax stays old.
'use strict';

const builtIn = global.fetch;
const isNode = !process.versions.bun && !process.versions.deno;
if (builtIn && isNode && !process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) {
  const current = Symbol.for('undici.globalDispatcher.1');
  let agent;

  const connect = ({ protocol, hostname, port, servername }, done) => {
    const secure = protocol === 'https:';
    port = port || (secure ? 443 : 80);
    const opened = (socket) => {
      if (!secure) return done(null, socket);
      const tls = require('tls').connect({
        socket,
        host: hostname,
        servername: require('net').isIP(hostname) ? undefined : servername || hostname,
      });
      tls.once('error', done).once('secureConnect', () => done(null, tls.off('error', done)));
    };
    const proxy = process.env.HTTPS_PROXY;
    if (!proxy || (process.env.NO_PROXY || '').split(',').includes(hostname)) {
      const socket = require('net').connect(port, hostname);
      return socket.once('error', done).once('connect', () => opened(socket.off('error', done)));
    }
    const path = `${hostname.includes(':') ? `[${hostname}]` : hostname}:${port}`;
    const request = require('http').request(proxy, { method: 'CONNECT', path, agent: false });
    request.once('error', done).once('connect', (answer, socket) => {
      if (answer.statusCode === 200) return opened(socket);
      socket.destroy();
      done(new Error(`safe-cli's proxy answered ${answer.statusCode} for ${path}`));
    });
    request.end();
  };

  // Node loads its HTTP client on first use, which takes a while, so we wait for that too.
  global.fetch = function fetch(resource, options) {
    if (!agent) {
      new Headers();
      agent = global[current];
      // Any other kind of dispatcher is the program's own choice.
      if (agent.constructor.name === 'Agent') {
        global[current] = new agent.constructor({ connect });
      }
    }
    return builtIn(resource, options);
  };
}
