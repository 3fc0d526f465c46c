// Checks every file of a package's src/ against the table in layers.js, and for cycles of values.
// Usage: node scripts/check-layers.js [FOLDER OF THE PACKAGE]
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SyntaxKind } from 'typescript/ast';
import { API } from 'typescript/sync';
import { COMPUTED_PATHS, LAYERS } from './layers.js';

const root = resolve(process.argv[2] ?? fileURLToPath(new URL('..', import.meta.url)));
const { dependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const inSource = (file) => join(root, 'src', file);
const files = readdirSync(inSource('.'), { recursive: true })
  .filter((file) => statSync(inSource(file)).isFile() && !file.endsWith('.json'))
  .sort();

function patternOf(row) {
  const choices = row.replaceAll('.', '\\.').replace('{', '(?:').replaceAll(',', '|').replace('}', ')');
  return new RegExp(`^${choices.replace('*', '([^/]+)')}${row.endsWith('/') ? '' : '$'}`);
}

/** `name` is the row, with the family in the place of its `*`. */
function layerOf(file) {
  const row = Object.keys(LAYERS).findLast((row) => patternOf(row).test(file));
  return row && { row, name: row.replace('*', patternOf(row).exec(file)[1]) };
}

function isTypeOnly(node) {
  const clause = node.importClause ?? node;
  if (clause.isTypeOnly || clause.phaseModifier === SyntaxKind.TypeKeyword) return true;
  const names = (clause.namedBindings ?? clause.exportClause)?.elements;
  return !clause.name && names?.length > 0 && names.every((name) => name.isTypeOnly);
}

/** Each has a `kind`, and a `path` unless that is computed. Only the kind `value` is loaded with the file itself. */
function referencesIn(sourceFile) {
  const found = sourceFile.referencedFiles.map(({ fileName }) => ({ kind: 'type', path: `./${fileName}` }));
  const add = (kind, node) => {
    const isLiteral = [SyntaxKind.StringLiteral, SyntaxKind.NoSubstitutionTemplateLiteral].includes(node?.kind);
    found.push({ kind, path: isLiteral ? node.text : undefined });
  };
  const visit = (node) => {
    const { kind, expression, moduleSpecifier } = node;
    if (moduleSpecifier) add(isTypeOnly(node) ? 'type' : 'value', moduleSpecifier);
    else if (kind === SyntaxKind.ExternalModuleReference) add('value', expression);
    else if (kind === SyntaxKind.ImportType) add('type', node.argument.literal);
    else if (kind === SyntaxKind.ModuleDeclaration && node.name.kind === SyntaxKind.StringLiteral)
      add('type', node.name);
    else if (kind === SyntaxKind.CallExpression && expression.kind === SyntaxKind.ImportKeyword)
      add('lazy', node.arguments[0]);
    else if (kind === SyntaxKind.MetaProperty && node.keywordToken === SyntaxKind.ImportKeyword) {
      // Any use of `import.meta` but `new URL('…', import.meta.url)` counts as a computed path.
      const user = node.parent.parent;
      const isUrl = user.kind === SyntaxKind.NewExpression && user.expression.text === 'URL';
      add('url', isUrl ? user.arguments[0] : undefined);
    }
    node.forEachChild(visit);
  };
  visit(sourceFile);
  return found;
}

const targetOf = (file, path) => join(dirname(file), path).replace(/\.js$/, '.ts');

function problemWith(file, { kind, path }) {
  if (path === undefined || path === 'node:module') {
    return COMPUTED_PATHS.includes(file) ? undefined : 'it computes the path of a file, which cannot be checked';
  }
  if (kind === 'url' && /\.(json|sh)$/.test(path)) return undefined;
  if (kind !== 'url' && !path.startsWith('.')) {
    const isOutside = path.startsWith('node:') || Object.hasOwn(dependencies, path);
    return isOutside ? undefined : `${path} is neither a relative path, nor a module of Node, nor a dependency`;
  }
  const target = targetOf(file, path);
  const [from, to] = [file, target].map(layerOf);
  if (!to || !files.includes(target)) return `${path} is no file of a layer`;
  const allowed = LAYERS[from.row];
  if (from.name === to.name || allowed.includes(to.row)) return undefined;
  if (kind === 'url' && allowed.includes(`start ${to.row}`)) return undefined;
  return `${from.name} may not import ${target}`;
}

function cyclesIn(imports) {
  const cycles = [];
  const finished = new Set();
  const visit = (file, chain) => {
    if (chain.includes(file)) cycles.push([...chain.slice(chain.indexOf(file)), file]);
    else if (!finished.has(file)) {
      for (const target of imports.get(file) ?? []) visit(target, [...chain, file]);
      finished.add(file);
    }
  };
  for (const file of imports.keys()) visit(file, []);
  return cycles;
}

const problems = [];
const valueImports = new Map();
const api = new API({ cwd: root });
for (const file of files) {
  if (!layerOf(file)) {
    problems.push(`src/${file}: it is in no layer`);
    continue;
  }
  const references = referencesIn(api.createSourceFileFromFile(inSource(file)).sourceFile);
  for (const reference of references) {
    const problem = problemWith(file, reference);
    if (problem) problems.push(`src/${file}: ${problem}`);
  }
  const values = references.filter(({ kind, path }) => kind === 'value' && path?.startsWith('.'));
  valueImports.set(file, new Set(values.map(({ path }) => targetOf(file, path))));
}
api.close();
for (const cycle of cyclesIn(valueImports)) problems.push(`src/${cycle[0]}: a cycle of values: ${cycle.join(' → ')}`);

for (const problem of problems) console.error(problem);
if (problems.length > 0) console.error('The layers are in scripts/layers.js.');
process.exitCode = problems.length > 0 ? 1 : 0;
