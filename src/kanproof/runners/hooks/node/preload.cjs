// NODE_OPTIONS loads this into every node process of a check. It does nothing until the process
// turns out to be a test runner, or a linter that is to be skipped.
'use strict';

const fs = require('fs');
const Module = require('module');

// jest and mocha are known by a module that they load, so that any launcher may start them.
const JEST = /\/jest-config\/build\/index\.js$/;
const MOCHA = /\/mocha\/lib\/mocha\.c?js$/;

function watchModules() {
  const load = Module.prototype.load;
  Module.prototype.load = function (filename) {
    const result = load.apply(this, arguments);
    if (JEST.test(filename)) require('./jest.cjs').attach(this.exports);
    if (MOCHA.test(filename)) require('./mocha.cjs').attach(this.exports);
    return result;
  };
}

function isVitest() {
  const script = process.argv[1] || '';
  return fs.existsSync(script) && fs.realpathSync(script).endsWith('/vitest/vitest.mjs');
}

// A program goes by its file's name, or by its package's where that is only `cli.js` or the like.
function skipLinter(skipped) {
  const [script = '', ...args] = process.argv.slice(1);
  const [, ...names] = /.*\/node_modules\/(?:@[^/]+\/)?([^/]+)\/(?:.*\/)?([^/.]+)/.exec(script) || [];
  names.push(script.split('/').pop());
  if (names.some((name) => skipped.test([name, ...args].join(' ')))) process.exit(0);
  // It writes its output in spite of type errors.
  if (names.includes('tsc')) process.on('exit', () => (process.exitCode = 0));
}

if (process.env.KANPROOF_SKIP) skipLinter(new RegExp(process.env.KANPROOF_SKIP));

if (process.env.KANPROOF_NODE_TEST_FILES) {
  if (process.env.NODE_TEST_CONTEXT) require('./node_test.cjs').attachToTestFile();
} else if (process.env.KANPROOF_NODE_REPORTS) {
  if (process.execArgv.includes('--test')) require('./node_test.cjs').restartWithReporter();
  else if (isVitest()) require('./vitest.cjs').attach();
  else watchModules();
}
