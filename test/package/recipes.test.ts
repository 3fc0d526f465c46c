// The listings of docs/ci.md, as they stand there, in a user's project.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { condaFolder } from '../../scripts/test-tools.js';
import { inNamespace, run, succeed } from '../support/processes.js';
import { compile, inProject, NAMESPACES, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';
import { actionSteps, YAML } from './support.js';

const ACTIONLINT = join(condaFolder('actionlint'), 'bin/actionlint');
const TRANSFER = 'test/programs/transfer.c';

const read = (path) => readFileSync(inProject(path), 'utf8');
const listing = (language) => read('docs/ci.md').match(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, 'ms'))[1];

/** Returns the options that run a command in it, with `verbwire` on PATH. */
function projectOf(files) {
  const [cwd, bin] = [scratchFolder(), scratchFolder()];
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), text);
  }
  symlinkSync(inProject('bin/verbwire.js'), join(bin, 'verbwire'));
  return { cwd, env: { PATH: `${bin}:${process.env.PATH}` } };
}

/** The recipes use the default address, so each gets a network of its own. */
const inShell = (script) => inNamespace('sh', '-ec', script);

test('actionlint passes the workflow, the action and its scripts', needs(ACTIONLINT, 'shellcheck', YAML), async () => {
  // actionlint reads an action's inputs where a workflow uses it, but lints scripts only in a workflow.
  const steps = await actionSteps();
  const on = { workflow_call: { inputs: { archive: { type: 'string' } } } };
  const withInput = (name) =>
    listing('yaml').replace('- uses: ./verbwire', `- { uses: ./verbwire, with: { ${name}: a } }`);
  const options = projectOf({
    '.git/HEAD': '',
    'verbwire/action.yml': read('action.yml'),
    '.github/workflows/example.yml': listing('yaml'),
    '.github/workflows/archive.yml': withInput('archive'),
    '.github/workflows/steps.yml': JSON.stringify({ on, jobs: { steps: { 'runs-on': 'ubuntu-24.04', steps } } }),
    '.github/workflows/wrong.yml': withInput('archiv'),
  });
  const { output } = await run([ACTIONLINT, '-oneline'], options);
  assert.match(output, /^\S+wrong\.yml:.*input "archiv" is not defined in action "Set up verbwire".*\n$/);
});

test(
  'CTest passes a transfer, and fails a test that sent nothing',
  needs('ctest', VERBS_HEADER, NAMESPACES),
  async () => {
    const options = projectOf({
      'CMakeLists.txt': `cmake_minimum_required(VERSION 3.16)
      project(mine C)
      add_executable(transfer "${inProject(TRANSFER)}")
      target_link_libraries(transfer ibverbs)
      ${listing('cmake')}`,
    });
    const { stdout } = await succeed(inShell('cmake -B build; cmake --build build; cd build; ctest'), options);
    assert.match(stdout, /0 tests failed out of 2/);
    const idle = await run(inShell('cd build; cp /bin/true transfer; ctest --output-on-failure'), options);
    assert.match(idle.stdout, /--expect traffic.*2 tests failed out of 2/s);
  },
);

test('cargo gives its tests the device', needs('cargo', VERBS_HEADER, NAMESPACES), async () => {
  const library = compile(TRANSFER, '-shared', '-fPIC', '-libverbs');
  const options = projectOf({
    '.cargo/config.toml': listing('toml'),
    'Cargo.toml': '[package]\nname = "mine"\nversion = "1.0.0"\nedition = "2021"\n',
    'build.rs': `fn main() { println!("cargo:rustc-link-arg=${library}"); }`,
    'src/main.rs': `extern "C" { fn transfer_once() -> i32; }
      fn main() {}
      #[test] fn transfer() { assert_eq!(unsafe { transfer_once() }, 0); }`,
  });
  const script = 'cargo test --offline; rm -r .cargo; verbwire run --expect traffic -- cargo test --offline';
  assert.equal((await succeed(inShell(script), options)).stdout.match(/1 passed; 0 failed/g).length, 2);
});

test("pytest's fixture stages a failure, and lifts it", needs('pytest-3', VERBS_HEADER, NAMESPACES), async () => {
  const transfer = `ctypes.CDLL("${compile(TRANSFER, '-shared', '-fPIC', '-libverbs')}").transfer_once()`;
  const options = projectOf({
    'conftest.py': listing('python'),
    'test_mine.py': [
      'import ctypes',
      `def test_down(fault): fault("link-down"); assert ${transfer} == 12  # IBV_WC_RETRY_EXC_ERR`,
      `def test_up(): assert ${transfer} == 0`,
    ].join('\n'),
  });
  assert.match((await succeed(inShell('verbwire run --expect traffic -- pytest-3'), options)).stdout, /2 passed/);
});
