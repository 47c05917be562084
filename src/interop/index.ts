// Other systems' interfaces, translated to ours.

export { serveWebHdfs } from './webhdfs/routes.ts';
