// Reads a package's declaration files, through the compiler's own API.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { SyntaxKind } from 'typescript/ast';
import { API, ModuleKind, ScriptTarget, SymbolFlags, TypeFormatFlags } from 'typescript/sync';
import { inProject } from '../../support/tools.js';

const OPTIONS = {
  strict: true,
  module: ModuleKind.NodeNext,
  target: ScriptTarget.ES2022,
  lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
  types: ['node'],
  typeRoots: [inProject('node_modules/@types')],
};

/** By entry point: `verbwire`, `direct` and so on. */
export function entryFiles(root) {
  const { exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  return Object.entries(exports).map(([path, { types }]) => [path.slice(2) || 'verbwire', join(root, types)]);
}

/** Calls `use` with a project of these files. */
export function withProject(files, use) {
  const api = new API({ cwd: inProject('.') });
  try {
    return use(api.createProgram(files, OPTIONS).getProject());
  } finally {
    api.close();
  }
}

/** Not of the language or of Node. */
export const isOwn = (symbol) =>
  symbol?.declarations.some(({ path }) => !/node_modules\/|lib\.[\w.]+\.d\.ts$/.test(path)) ?? false;

const targetOf = (checker, symbol) => (symbol?.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);

/** A class that is exported with `export type` is no value. */
export function exportsOf({ checker }, module) {
  return checker.getExportsOfModule(module).map((alias) => {
    const symbol = targetOf(checker, alias);
    const specifier = alias.declarations[0].resolve();
    const isValue =
      Boolean(symbol.flags & SymbolFlags.Value) && !specifier.isTypeOnly && !specifier.parent.parent.isTypeOnly;
    return { name: alias.name, symbol, isValue };
  });
}

const entriesOf = (project, root) =>
  entryFiles(root).map(([entry, file]) => [entry, exportsOf(project, project.checker.getSymbolOfSourceFile(file))]);

const filesOf = (root) => entryFiles(root).map(([, file]) => file);

/** The package's declarations that a node names: types, and the values after `typeof`. */
function* namedBy(checker, node, { withBases }) {
  if (node.kind === SyntaxKind.HeritageClause && !withBases) return;
  const name = node.typeName ?? node.qualifier ?? node.exprName ?? node.expression;
  const symbol = name && targetOf(checker, checker.getSymbolAtLocation(name.left ?? name));
  if (isOwn(symbol) && !(symbol.flags & SymbolFlags.TypeParameter)) yield symbol;
  for (const child of node.childrenIter()) yield* namedBy(checker, child, { withBases });
}

/** The types that a public signature names and no entry point exports. A base's members count as the heir's own. */
export const unexportedTypes = (root) =>
  withProject(filesOf(root), (project) => {
    const { checker } = project;
    const exported = new Set(entriesOf(project, root).flatMap(([, names]) => names.map(({ symbol }) => symbol)));
    const named = [...exported]
      .flatMap((symbol) => [symbol, ...checker.getDeclaredTypeOfSymbol(symbol).getProperties().filter(isOwn)])
      .flatMap(({ declarations }) => declarations)
      .flatMap((declaration) => [...namedBy(checker, declaration.resolve(), { withBases: false })]);
    const missing = named.filter((symbol) => symbol.flags & SymbolFlags.Type && !exported.has(symbol));
    return [...new Set(missing.map(({ name }) => name))].sort();
  });

const CALLABLE = SymbolFlags.Function | SymbolFlags.Class | SymbolFlags.Method | SymbolFlags.Accessor;

/** The public functions, classes, methods and accessors that have no doc comment. */
export const undocumented = (root) =>
  withProject(filesOf(root), (project) => {
    const { checker } = project;
    const exported = entriesOf(project, root).flatMap(([, names]) => names);
    const membersOf = (symbol) =>
      [checker.getDeclaredTypeOfSymbol(symbol), checker.getTypeOfSymbol(symbol)].flatMap((type) =>
        type.getProperties(),
      );
    const lacksComment = ({ declarations }) =>
      declarations
        .map((each) => each.resolve())
        .every((node) => !node.jsDoc?.length && !node.getText().startsWith('private '));
    return exported
      .flatMap(({ name, symbol }) => [
        [name, symbol],
        ...membersOf(symbol).map((member) => [`${name}.${member.name}`, member]),
      ])
      .filter(([, symbol]) => symbol.flags & CALLABLE && isOwn(symbol) && lacksComment(symbol))
      .map(([name]) => name);
  });

/** A union of literals is spelled out, since the source may derive it from an internal table. */
function spelledOut(checker, symbol) {
  if (!(symbol.flags & SymbolFlags.TypeAlias)) return undefined;
  const type = checker.getDeclaredTypeOfSymbol(symbol);
  if (!type.isUnionType() || !type.getTypes().every((member) => member.isLiteralType())) return undefined;
  const flags = TypeFormatFlags.InTypeAlias | TypeFormatFlags.NoTruncation;
  return `type ${symbol.name} = ${checker.typeToString(type, undefined, flags)};`;
}

const publicText = (node) =>
  (node.kind === SyntaxKind.VariableDeclaration ? `declare const ${node.getText()};` : node.getText())
    .replace(/^export /, '')
    .replace(/^ *(\/\*\*.*?\*\/|private [^\n]*)\n/gms, '')
    .replace(/import\([^)]*\)\./g, '');

/** One declaration file with all that the entry points lead to, and a namespace for each of them. */
export const reportTypes = (root) =>
  withProject(filesOf(root), (project) => {
    const { checker } = project;
    const entries = entriesOf(project, root);
    const symbols = new Set(entries.flatMap(([, names]) => names.map(({ symbol }) => symbol)));
    const texts = [];
    for (const symbol of symbols) {
      const union = spelledOut(checker, symbol);
      const nodes = union ? [] : symbol.declarations.map((declaration) => declaration.resolve());
      for (const node of nodes) for (const named of namedBy(checker, node, { withBases: true })) symbols.add(named);
      texts.push([symbol.name, union ?? nodes.map(publicText).join('\n')]);
    }
    const namespaces = entries.map(([entry, names]) => {
      const list = (wanted) => names.flatMap(({ name, isValue }) => (isValue === wanted ? name : [])).sort();
      return `export declare namespace ${entry} {\nexport { ${list(true)} };\nexport type { ${list(false)} };\n}`;
    });
    const declarations = texts.sort(([left], [right]) => left.localeCompare(right, 'en')).map(([, text]) => text);
    return ["import type { Duplex } from 'node:stream';", ...namespaces, ...declarations, 'export {};'].join('\n\n');
  });
