// Other systems' interfaces, translated to ours.

export * from './spark/index.ts';
export * from './streaming/index.ts';
export { serveWebHdfs } from './webhdfs/routes.ts';
