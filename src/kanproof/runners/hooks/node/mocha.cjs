// Listens to mocha's runner. mocha takes only one reporter, and that stays the project's own.
'use strict';

const { Run, chosen, hideFromChildren, isChosenFile, isChosenTest } = require('./report.cjs');

let outermost = null; // the tests may run a mocha of their own

function isOutermost(mocha) {
  if (!outermost) {
    outermost = mocha;
    hideFromChildren();
    mocha.forbidOnly(); // one `.only` would switch off the tests of every other file
  }
  return outermost === mocha;
}

// Every file is still loaded, since any of them may set hooks for all the others.
function dropOtherTests(suite) {
  suite.tests = suite.tests.filter((test) => isChosenTest(test.file, test.titlePath()));
  suite.suites.forEach(dropOtherTests);
}

function listen(runner) {
  const run = new Run();
  runner.on('pass', (test) => {
    run.test(test.file, test.titlePath(), 'passed', { retried: test.currentRetry() > 0 });
  });
  runner.on('pending', (test) => run.test(test.file, test.titlePath(), 'skipped'));
  runner.on('fail', (test, error) => {
    if (test.type !== 'test' && test.file) run.failFile(test.file, error);
    else run.test(test.file, test.titlePath(), 'failed', { error });
  });
  runner.once('end', () => {
    run.end();
    outermost = null;
  });
}

exports.attach = ({ prototype }) => {
  const { loadFilesAsync, run } = prototype;

  prototype.loadFilesAsync = async function (...args) {
    if (!isOutermost(this)) return loadFilesAsync.apply(this, args);
    const loading = new Run();
    let current;
    this.suite.on('pre-require', (_, file) => (current = file));
    try {
      return await loadFilesAsync.apply(this, args);
    } catch (error) {
      loading.failFile(current, error);
      throw error;
    } finally {
      loading.end();
    }
  };

  prototype.run = function (...args) {
    if (!isOutermost(this)) return run.apply(this, args);
    if (chosen && this.options.parallel) this.files = this.files.filter(isChosenFile);
    if (chosen) {
      dropOtherTests(this.suite);
      this.options.failZero = false; // a later command of the script may hold them
    }
    const runner = run.apply(this, args);
    listen(runner);
    return runner;
  };
};
