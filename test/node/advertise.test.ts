import { expect, test } from 'vitest';
import { advertisedHost } from '../../src/node/config.ts';

function machine(addresses: Record<string, string>) {
  const describe = (address: string) => [
    {
      address,
      cidr: `${address}/24`,
      netmask: '',
      mac: '',
      family: 'IPv4' as const,
      internal: address.startsWith('127.'),
    },
  ];
  return Object.fromEntries(
    Object.entries({ lo: '127.0.0.1', ...addresses }).map(([name, address]) => [name, describe(address)]),
  );
}

const anywhere = { bind: '0.0.0.0', join: [] };
const twoCards = machine({ eth0: '10.0.0.5', eth1: '10.0.1.5' });

test('--advertise wins, and then a particular --bind', () => {
  expect(advertisedHost({ ...anywhere, advertise: 'vm1' }, twoCards)).toBe('vm1');
  expect(advertisedHost({ ...anywhere, bind: '10.0.1.5' }, twoCards)).toBe('10.0.1.5');
});

test('a wildcard gives the one outward address, never loopback or a container bridge', () => {
  expect(advertisedHost(anywhere, machine({ docker0: '172.17.0.1', eth0: '10.0.0.5' }))).toBe('10.0.0.5');
});

test("of several, it takes the one on its peers' subnet", () => {
  expect(advertisedHost({ ...anywhere, join: ['vm2:7400', '10.0.1.9:7400'] }, twoCards)).toBe('10.0.1.5');
});

test('otherwise it asks for --advertise', () => {
  expect(() => advertisedHost(anywhere, twoCards)).toThrow(/10\.0\.0\.5, 10\.0\.1\.5.*--advertise/);
  expect(() => advertisedHost(anywhere, machine({}))).toThrow('--advertise');
});
