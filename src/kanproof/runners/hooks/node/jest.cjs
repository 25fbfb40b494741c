// Adds a reporter to jest's settings once jest has read them, so the project's own are kept.
'use strict';

const { Run, chosen, hideFromChildren, namePattern } = require('./report.cjs');

class Reporter {
  onRunStart() {
    this.run = new Run();
  }

  onTestResult({ path }, { testResults, testExecError, failureMessage }) {
    if (testExecError) this.run.failFile(path, testExecError.message || failureMessage);
    for (const test of testResults) {
      this.run.test(path, [...test.ancestorTitles, test.title], outcomeOf(test), {
        error: test.failureMessages[0],
        retried: test.status === 'passed' && test.invocations > 1,
      });
    }
  }

  onRunComplete() {
    this.run.end();
  }

  getLastError() {}
}

function outcomeOf({ status, failing }) {
  if (status === 'failed') return 'failed';
  return status === 'passed' && !failing ? 'passed' : 'skipped';
}

function withReporter(settings) {
  const reporters = [...(settings.globalConfig.reporters || [['default', {}]]), [__filename, {}]];
  return { ...settings, globalConfig: { ...settings.globalConfig, reporters } };
}

function withChosenTests(settings) {
  const files = Object.keys(chosen).map((file) => file.replace(/[^\w/]/g, '\\$&'));
  const otherFiles = `^(?!.*/(?:${files.join('|')})$)`;
  return {
    ...settings,
    configs: settings.configs.map((project) => ({
      ...project,
      testPathIgnorePatterns: [...project.testPathIgnorePatterns, otherFiles],
    })),
    globalConfig: {
      ...settings.globalConfig,
      testNamePattern: settings.globalConfig.testNamePattern || namePattern(),
      collectCoverage: false,
      passWithNoTests: true, // a later command of the script may hold them
    },
  };
}

Reporter.attach = (jestConfig) => {
  const { readConfigs } = jestConfig;
  const adjust = (settings) => withReporter(chosen ? withChosenTests(settings) : settings);
  jestConfig.readConfigs = (...args) => {
    hideFromChildren();
    const settings = readConfigs(...args);
    return settings.then ? settings.then(adjust) : adjust(settings);
  };
};

module.exports = Reporter;
