// Adds a reporter to vitest's command line. The reporter also narrows the run to the chosen tests.
'use strict';

const { Run, chosen, hideFromChildren, isChosenFile, namePattern } = require('./report.cjs');

const OTHER_COMMANDS = ['bench', 'init', 'list'];
const COVERAGE_SWITCH = /^--(no-)?coverage(\.enabled)?(=|$)/;

class Reporter {
  onInit({ config }) {
    if (!chosen) return;
    config.passWithNoTests = true; // a later command of the script may hold them
    config.testNamePattern = config.testNamePattern || new RegExp(namePattern());
    // File arguments would add to those of the script, where a sequencer can only take away.
    config.sequence.sequencer = class extends config.sequence.sequencer {
      sort(files) {
        return super.sort(files.filter((file) => isChosenFile(file.moduleId ?? file[1])));
      }
    };
  }

  onTestRunStart() {
    this.run = this.run || new Run();
  }

  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }

  // This and `onFinished` are the names that vitest used before version 3, which calls both pairs.
  onPathsCollected() {
    this.onTestRunStart();
  }

  onFinished(files = []) {
    if (!this.run) return;
    for (const file of files) this.reportSuite(file.filepath, file, []);
    this.run.end();
    this.run = null;
  }

  reportSuite(file, suite, titles) {
    if (suite.result?.errors?.length) this.run.failFile(file, suite.result.errors[0]);
    for (const task of suite.tasks) {
      if (task.tasks) this.reportSuite(file, task, [...titles, task.name]);
      else this.reportTest(file, task, [...titles, task.name]);
    }
  }

  reportTest(file, { result = {}, fails }, titles) {
    const passed = result.state === 'pass' && !fails;
    const outcome = result.state === 'fail' ? 'failed' : passed ? 'passed' : 'skipped';
    const error = passed ? undefined : result.errors?.[0] ?? result.note;
    this.run.test(file, titles, outcome, { error, retried: passed && result.retryCount > 0 });
  }
}

Reporter.attach = () => {
  hideFromChildren();
  let args = process.argv.slice(2);
  if (OTHER_COMMANDS.includes(args[0])) return;
  const added = [`--reporter=${__filename}`];
  if (!args.some((arg) => /^--reporter(=|$)/.test(arg))) added.unshift('--reporter=default');
  if (chosen) {
    args = args.filter((arg) => !COVERAGE_SWITCH.test(arg));
    added.push('--coverage.enabled=false');
  }
  args.splice(args.includes('--') ? args.indexOf('--') : args.length, 0, ...added);
  process.argv.splice(2, Infinity, ...args);
};

module.exports = Reporter;
