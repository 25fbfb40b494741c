// Tells a runner's hook which tests are chosen, and sends its results as lines of JSON.
'use strict';

const fs = require('fs');
const path = require('path');

// Tests that share the runner's process may replace these with mocks.
const { writeSync } = fs;
const { stringify } = JSON;

const folder = process.env.KANPROOF_NODE_REPORTS || process.env.KANPROOF_NODE_TEST_FILES;
// Runners may share the pipe, and Linux keeps a write in one piece only up to 4096 bytes.
const NAME_LENGTH = 400;
const MESSAGE_LENGTH = 300;

// Each chosen file has a pattern for its chosen tests' names. It is null where all tests run.
const chosen = JSON.parse(fs.readFileSync(path.join(folder, 'node-chosen.json'), 'utf8'));

// A chosen path starts at the repository's root, which may be above the runner's folder.
function patternFor(file = '') {
  const endings = file.split('/').map((_, start, parts) => parts.slice(start).join('/'));
  const patterns = endings.map((each) => chosen[each]).filter((each) => typeof each === 'string');
  return patterns.length ? patterns.join('|') : null;
}

function isChosenFile(file) {
  return !chosen || patternFor(file) !== null;
}

function isChosenTest(file, titles) {
  return !chosen || (isChosenFile(file) && new RegExp(patternFor(file)).test(titles.join(' ')));
}

// jest and vitest take one pattern for all files.
function namePattern() {
  return Object.values(chosen).join('|');
}

// A runner that a test starts is part of that test, and must not report.
function hideFromChildren() {
  delete process.env.KANPROOF_NODE_REPORTS;
  delete process.env.KANPROOF_SKIP;
}

function summary(error) {
  const text = String(error?.message ?? error ?? '').replace(/\x1b\[[\d;]*m/g, '');
  const withoutStack = text.split(/\n\s+at /)[0];
  return withoutStack.replace(/\s+/g, ' ').trim();
}

// Half of a surrogate pair is not valid in JSON that is read as UTF-8.
function clip(text, length) {
  return Buffer.from(text.slice(0, length)).toString();
}

// One start of a runner. If it never ends, the report is cut short.
class Run {
  constructor() {
    this.id = `${process.pid}-${process.hrtime.bigint()}`;
    this.pipe = fs.openSync(path.join(folder, 'node'), 'a');
    this.failedFiles = new Set();
    this.send({});
  }

  test(file, titles, outcome, { error, retried = false } = {}) {
    if (outcome === 'skipped' && !isChosenTest(file, titles)) return;
    const name = clip(titles.join(' > '), NAME_LENGTH);
    const message = clip(summary(error), MESSAGE_LENGTH);
    this.send({ case: { file, name, outcome, message, retried } });
  }

  // For a failure that belongs to no one test, as when the file cannot be loaded.
  failFile(file, error) {
    if (!this.failedFiles.has(file)) this.test(file, [], 'failed', { error });
    this.failedFiles.add(file);
  }

  end() {
    this.send({ end: true });
  }

  send(fields) {
    writeSync(this.pipe, `${stringify({ run: this.id, ...fields })}\n`);
  }
}

module.exports = { Run, chosen, hideFromChildren, isChosenFile, isChosenTest, namePattern };
