// A reporter for `node --test`, which runs each test file in a process of its own.
'use strict';

const { spawnSync } = require('child_process');
const path = require('path');
const { fileURLToPath } = require('url');
const { Run, chosen, hideFromChildren, isChosenFile } = require('./report.cjs');

const THRESHOLD = /^--test-coverage-(lines|branches|functions)=/;

async function* reporter(events) {
  const run = new Run();
  const started = []; // the test that is being reported, after its ancestors
  for await (const { type, data } of events) {
    if (type === 'test:start') started.splice(data.nesting, Infinity, data);
    if (type === 'test:pass' || type === 'test:fail') {
      report(run, type === 'test:pass', data, started.slice(0, data.nesting));
    }
  }
  run.end();
}

function report(run, passed, test, ancestors) {
  const file = (ancestors[0] || test).file?.replace(/^file:\/\/.*/, (url) => fileURLToPath(url));
  const failure = test.details?.error;
  const error = failure?.cause ?? failure;
  const isFile = !ancestors.length && path.resolve(test.name) === file;
  const mark = test.skip ?? test.todo;
  if (isFile && !isChosenFile(file)) return;
  if (isFile || (test.details?.type === 'suite' && !mark)) {
    if (passed && isFile) run.test(file, [], 'passed'); // a plain script, with no cases
    if (!passed && failure?.failureType !== 'subtestsFailed') run.failFile(file, error);
    return;
  }
  const titles = [...ancestors, test].map((each) => each.name);
  if (mark) run.test(file, titles, 'skipped', { error: mark === true ? '' : mark });
  else run.test(file, titles, passed ? 'passed' : 'failed', { error });
}

// node has read its options by now. It wants a destination for each reporter, so what must be
// added depends on the reporters that the project names.
reporter.restartWithReporter = () => {
  const given = [...(process.env.NODE_OPTIONS || '').split(' '), ...process.execArgv];
  const names = (option) => given.some((arg) => arg.split('=')[0] === option);
  const options = process.execArgv.filter((arg) => !(chosen && THRESHOLD.test(arg)));
  if (!names('--test-reporter')) options.push('--test-reporter=spec');
  if (!names('--test-reporter-destination')) options.push('--test-reporter-destination=stdout');
  options.push(`--test-reporter=${__filename}`, '--test-reporter-destination=stderr');

  process.env.KANPROOF_NODE_TEST_FILES = process.env.KANPROOF_NODE_REPORTS;
  hideFromChildren();
  const args = [...options, ...process.argv.slice(1)];
  process.exit(spawnSync(process.execPath, args, { stdio: 'inherit' }).status ?? 1);
};

// node counts a file as passed if it exits 0, even in the middle of its tests.
reporter.attachToTestFile = () => {
  delete process.env.KANPROOF_NODE_TEST_FILES;
  if (!isChosenFile(path.resolve(process.argv[1]))) process.exit(0);
  if (process.execArgv.includes('--test-force-exit')) return;
  let finished = false;
  process.once('beforeExit', () => (finished = true));
  process.once('exit', (status) => {
    const hasCases = process.moduleLoadList.includes('NativeModule test');
    if (hasCases && !finished && status === 0) new Run(); // which never ends
  });
};

module.exports = reporter;
