#!/usr/bin/env node
// The command that npm installs. Unlike the binary, it runs on whatever Node the machine has.

const { engines } = require('../package.json');

const leastMajor = Number(engines.node.replace('>=', ''));
if (parseInt(process.versions.node) < leastMajor) {
  console.error(
    `warning: MapleJuice needs Node ${leastMajor} or later, and this is ${process.versions.node}. Some features may fail.`,
  );
}
require('./out/dist/main.cjs');
