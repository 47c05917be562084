// Lint rules for all code. Source is also checked with its types and against the layers.

import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';
import { importRule } from './build/import-rule.ts';

export default defineConfig(
  globalIgnores(['build/out', 'bench/out']),
  js.configs.recommended,
  typescript.configs.recommended,
  {
    linterOptions: { reportUnusedDisableDirectives: 'error' },
    rules: {
      eqeqeq: ['error', 'smart'],
      'max-lines': ['error', 800],
      'max-lines-per-function': ['error', 70],
      'no-warning-comments': 'error',
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
    },
  },
  { files: ['**/*.{js,mjs,cjs}'], languageOptions: { globals: globals.node } },
  { files: ['**/*.cjs'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  {
    files: ['{src,exe_src}/**/*.{ts,tsx}'],
    plugins: { maplejuice: { rules: { imports: importRule } } },
    rules: { 'maplejuice/imports': 'error' },
  },
  {
    files: ['{src,exe_src,bench,build}/**/*.{ts,tsx}'],
    ignores: ['**/assembly/**'],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      'no-cond-assign': ['error', 'always'],
      'no-return-assign': ['error', 'always'],
      '@typescript-eslint/await-thenable': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-floating-promises': 'error',
      '@typescript-eslint/no-misused-promises': 'error',
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  {
    files: ['src/**/*.{ts,tsx}'],
    ignores: ['src/storage/location.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        ...[
          "Literal[value='sdfs:']",
          'Literal[regex.pattern=/sdfs:/]',
          "TemplateLiteral[expressions.length=0] > TemplateElement[value.raw='sdfs:']",
        ].map((selector) => ({
          selector,
          message:
            "Do not test a path's prefix. Parse it with parseLocation, and pass the Location to a Storage.",
        })),
      ],
    },
  },
  {
    files: ['test/**/*.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector:
            ":not(AwaitExpression, ReturnStatement, ArrowFunctionExpression) > CallExpression[callee.object.name='fc'][callee.property.name=/^(assert|check|sample)$/]",
          message: 'This call gives a promise. Await it, or the test passes without its result.',
        },
      ],
    },
  },
  // AssemblyScript has 64-bit integer literals, and its `==` converts nothing.
  { files: ['**/assembly/**'], rules: { eqeqeq: 'off', 'no-loss-of-precision': 'off' } },
);
