// The build compiles each AssemblyScript kernel into a module that exports its bytes.

declare module '#wasm/*' {
  const binary: Uint8Array<ArrayBuffer>;
  export default binary;
}
