// Uses the channel through the JavaScript SDK.
const assert = require('node:assert/strict')
const { randomBytes } = require('node:crypto')
const { once } = require('node:events')
const http = require('node:http')
const { Sandbox } = require('e2b')

function awaited() {
  let give
  return [new Promise((resolve) => (give = resolve)), (value) => give(value)]
}

// Agrees to any upgrade, as a WebSocket server would, and then echoes.
const echo = `
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("up", flush=True)
c = listener.accept()[0]
c.recv(9999)
c.sendall(b"HTTP/1.1 101 Switching Protocols\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n")
c.sendall(c.recv(99).upper())
`

async function main() {
  const box = await Sandbox.create('coder', { metadata: { job: 'js' }, envs: { SHARED: 'one' } })
  const { commands, files, git, pty } = box
  const [listed] = await Sandbox.list({ query: { metadata: { job: 'js' } } }).nextItems()
  assert.equal((await (await Sandbox.connect(listed.sandboxId)).commands.run('echo $SHARED $USER')).stdout, 'one user\n')
  await box.setTimeout(900_000)
  assert.ok((await box.getMetrics())[0].memUsed > 0)
  await assert.rejects(box.pause(), /not offered/)
  await assert.rejects(commands.run('id', { user: 'root' }), /not offered/)
  await assert.rejects(commands.run('sudo ls'), { exitCode: 126, stderr: /coding-agent\/sudo/ })
  await assert.rejects(commands.run('sleep 600', { timeoutMs: 1000 }), { name: 'TimeoutError' })

  const cat = await commands.run('cat', { background: true, stdin: true })
  await commands.sendStdin(cat.pid, 'typed')
  await commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, 'typed')
  let screen = ''
  const terminal = await pty.create({ rows: 24, cols: 80, onData: (data) => (screen += Buffer.from(data)) })
  await pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(screen, /24 80/)

  const data = randomBytes(3_000_000)
  const [change, onChange] = awaited()
  const watch = await files.watchDir('.', onChange)
  await files.write([{ path: 'data', data: new Blob([data]) }, { path: 'repo/note', data: 'é' }])
  assert.equal((await change).name, 'data')
  await watch.stop()
  assert.ok(data.equals(await files.read('data', { format: 'bytes' })))
  assert.equal((await files.rename('data', 'moved')).size, data.length)
  await files.remove('moved')
  assert.deepEqual((await files.list('.', { depth: 2 })).map((e) => e.name), ['.bash_history', 'repo', 'note'])
  const form = new FormData()
  form.append('file', new Blob(['signed']))
  assert.ok((await fetch(await box.uploadUrl('sent'), { method: 'POST', body: form })).ok)
  assert.equal(await files.read('sent'), 'signed')

  const repo = '/home/user/repo'
  await git.configureUser('Ana', 'ana@example.com')
  await git.init(repo, { initialBranch: 'main' })
  await git.add(repo)
  await git.commit(repo, 'First')
  await git.createBranch(repo, 'next')
  const status = await git.status(repo)
  assert.deepEqual([status.currentBranch, status.isClean], ['next', true])

  const [up, onStdout] = awaited()
  await files.write('echo.py', echo)
  const server = await commands.run('python3 echo.py', { background: true, onStdout })
  await up
  const headers = { Host: box.getHost(8000), Connection: 'Upgrade', Upgrade: 'websocket' }
  const [, socket] = await once(http.get(process.env.E2B_SANDBOX_URL, { headers }), 'upgrade')
  socket.write('hello')
  assert.equal(String(await once(socket, 'data')), 'HELLO')
  socket.destroy()
  await server.wait()

  const snapshot = await box.createSnapshot()
  const [fork] = await box.fork()
  await box.kill()
  assert.equal(await box.isRunning(), false)
  for (const copy of [fork, await Sandbox.create(snapshot.snapshotId)]) {
    assert.equal(await copy.files.read('repo/note'), 'é')
  }
  console.log('done')
}

main()
