// NODE_OPTIONS loads this into every node process of a check. It does nothing until the process
// turns out to be a test runner.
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

if (process.env.KANPROOF_NODE_TEST_FILES) {
  if (process.env.NODE_TEST_CONTEXT) require('./node_test.cjs').attachToTestFile();
} else if (process.env.KANPROOF_NODE_REPORTS) {
  if (process.execArgv.includes('--test')) require('./node_test.cjs').restartWithReporter();
  else if (isVitest()) require('./vitest.cjs').attach();
  else watchModules();
}
