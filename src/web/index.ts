// What a node shows on its HTTP port.

export { serveWeb } from './routes.ts';
