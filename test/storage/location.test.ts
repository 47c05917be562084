import { describe, expect, it } from 'vitest';
import {
  childOf,
  locationIn,
  needsCluster,
  parseLocation,
  parseLocations,
} from '../../src/storage/location.ts';

describe('a location', () => {
  it.each([
    ['books/a.txt', 'local', 'books/a.txt'],
    ['./sdfs:books', 'local', './sdfs:books'],
    ['SDFS:books', 'local', 'SDFS:books'],
    ['', 'local', ''],
    ['sdfs:books/*.txt', 'sdfs', 'books/*.txt'],
    ['sdfs:/', 'sdfs', '/'],
    ['sdfs:', 'sdfs', ''],
    ['sdfs:sdfs:a', 'sdfs', 'sdfs:a'],
  ])('written %j is in %s, and keeps its text', (text, scheme, path) => {
    expect(parseLocation(text)).toEqual({ scheme, path, text });
    expect(parseLocations([text, text])).toEqual(Array(2).fill({ scheme, path, text }));
    expect(needsCluster(parseLocation(text))).toBe(scheme === 'sdfs');
  });

  it('is the same with and without its prefix where SDFS is the default', () => {
    expect(parseLocation('books', 'sdfs')).toEqual(parseLocation('sdfs:books', 'sdfs'));
    expect(parseLocation('books', 'sdfs').text).toBe('sdfs:books');
  });

  it('takes a path literally when its scheme is given', () => {
    expect(locationIn('sdfs', 'sdfs:a')).toEqual({ scheme: 'sdfs', path: 'sdfs:a', text: 'sdfs:sdfs:a' });
    expect(locationIn('local', 'sdfs:a').scheme).toBe('local');
  });

  it.each([
    ['index', 'index/a'],
    ['index/', 'index/a'],
    ['sdfs:index', 'sdfs:index/a'],
    ['sdfs:/', 'sdfs:/a'],
  ])('written %j has the child %j', (folder, child) => {
    expect(childOf(parseLocation(folder), 'a')).toEqual(parseLocation(child));
  });
});
