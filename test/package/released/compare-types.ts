// Finds what a package's types have broken of a report's. Assignability alone would miss much: it lets methods take
// narrower parameters, optional members and trailing parameters vanish, and tells two copies of a class apart.
import { SymbolFlags, TypeFlags } from 'typescript/sync';
import { entryFiles, exportsOf, isOwn, withProject } from './declarations.js';

/** A program hands an input to the package, so it may widen. It gets an output, which may narrow. */
const [INPUT, OUTPUT] = ['input', 'output'];
const reverse = (role) => (role === INPUT ? OUTPUT : INPUT);

const membersOf = (type) => (type.isUnionType() ? type.getTypes() : [type]);
const isShape = (type) => type.isObjectType() || type.isIntersectionType();
const isClass = (type) =>
  isOwn(type.getSymbol()) && type.isClassOrInterface() && type.getSymbol().flags & SymbolFlags.Class;
const isOptional = (symbol) => Boolean(symbol.flags & SymbolFlags.Optional);
const isPublic = (symbol) =>
  !isOwn(symbol) || !/^(private|protected) /.test(symbol.declarations[0].resolve().getText());
const known = new WeakMap();
function publicMembers(type) {
  if (!known.has(type)) known.set(type, type.getProperties().filter(isPublic));
  return known.get(type);
}
/** The name of `[Symbol.dispose]` ends in a number of the compiler's. */
const nameOf = ({ name }) => name.replace(/^__@(\w+)@\d+$/, '[Symbol.$1]');

/** Each method takes the released type, the current one and the way to them, and yields a line for each break. */
class Comparison {
  /** The current class for each released one. */
  classes = new Map();
  #open = new Set();

  constructor(checker) {
    this.checker = checker;
  }

  *exported(was, now, path) {
    const { checker } = this;
    if (!now || (was.isValue && !now.isValue)) return yield `${path} is gone`;
    if (was.isValue) {
      const [before, after] = [was, now].map(({ symbol }) => checker.getTypeOfSymbol(symbol));
      yield* this.#compare(before, after, OUTPUT, path);
    }
    if (!(was.symbol.flags & SymbolFlags.Type)) return;
    if (!(now.symbol.flags & SymbolFlags.Type)) return yield `${path} is no longer a type`;
    const [before, after] = [was, now].map(({ symbol }) => symbol.declarations[0].resolve().typeParameters ?? []);
    const needed = (parameters) => parameters.filter(({ defaultType }) => !defaultType).length;
    if (after.length < before.length || needed(after) > needed(before)) yield `${path} takes other type arguments`;
    const [old, type] = [was, now].map(({ symbol }) => checker.getDeclaredTypeOfSymbol(symbol));
    if (isClass(old)) yield* this.#shape(old, type, OUTPUT, path);
    else if (!isShape(old)) yield* this.#compare(old, type, INPUT, path);
    // The signatures that name it say whether it is an input or an output. As either, it keeps its members.
    else
      for (const member of publicMembers(old)) if (!this.#find(type, member)) yield `${path}.${nameOf(member)} is gone`;
  }

  #find(type, member) {
    return publicMembers(type).find((each) => each.name === member.name);
  }

  *#compare(was, now, role, path) {
    const key = `${was.id} ${now.id} ${role}`;
    if (was === now || this.#open.has(key)) return;
    this.#open.add(key);
    const [given, taken] = role === INPUT ? [was, now] : [now, was];
    for (const member of membersOf(given)) {
      const tries = membersOf(taken).map((other) => [
        ...(role === INPUT ? this.#single(member, other, role, path) : this.#single(other, member, role, path)),
      ]);
      if (tries.some((breaks) => breaks.length === 0)) continue;
      const [nearest] = tries.filter(([first]) => first).sort((left, right) => left.length - right.length);
      yield* nearest ?? [
        `${path} ${role === INPUT ? 'no longer takes' : 'may now be'} ${this.checker.typeToString(member)}`,
      ];
    }
    this.#open.delete(key);
  }

  /** Neither is a union. It yields '' if they are of different kinds. */
  *#single(was, now, role, path) {
    const { checker } = this;
    const fits = (old) => checker.isTypeAssignableTo(...(role === INPUT ? [old, now] : [now, old]));
    const [before, after] = [was, now].map((type) => (type.isTypeReference() ? type.getTarget() : undefined));
    const isTuple = before && after && was.isTupleType() && now.isTupleType();
    const isArray = before && after && checker.isArrayType(was) && checker.isArrayType(now);
    const current = before && this.classes.get(before);
    if (was === now || (role === OUTPUT && was.flags & (TypeFlags.Void | TypeFlags.Unknown))) return;
    if (role === OUTPUT && now.flags & TypeFlags.Any) yield '';
    else if (was.isTypeParameter() && now.isTypeParameter()) {
      const bound = (type) => type.getConstraint() ?? checker.getUnknownType();
      if (!was.isThisType) yield* this.#compare(bound(was), bound(now), INPUT, path);
    } else if (was.isIndexedAccessType() && now.isIndexedAccessType()) {
      yield* this.#compare(was.getObjectType(), now.getObjectType(), role, path);
    } else if (current && current.getLocalTypeParameters().length === 0) {
      // Only the package makes instances, and `exported` compares their members.
      if (!fits(current)) yield '';
    } else if (before && (isArray || isTuple || (current ?? before) === after)) {
      // The only difference that two arrays can have here is `readonly`.
      if (before !== after && !current && (isTuple || (role === INPUT ? after : before).getSymbol().name === 'Array'))
        yield '';
      const [olds, news] = [was, now].map((type) => checker.getTypeArguments(type));
      for (const [index, old] of olds.entries())
        if (news[index]) yield* this.#compare(old, news[index], role, `${path}<>`);
    } else if (!current && [was, now].every((type) => this.#isStructural(type))) {
      yield* this.#shape(was, now, role, path);
    } else if (!fits(was)) yield '';
  }

  #isStructural(type) {
    return isShape(type) && (!type.isTypeReference() || isOwn(type.getSymbol()));
  }

  *#shape(was, now, role, path) {
    const { checker } = this;
    for (const old of publicMembers(was)) {
      const [member, at] = [this.#find(now, old), `${path}.${nameOf(old)}`];
      if (old.name === 'prototype') continue;
      if (!member) yield `${at} is gone`;
      else if (isOwn(old) || isOwn(member)) {
        const types = [old, member].map((symbol) => checker.getTypeOfSymbol(symbol));
        yield* this.#compare(...types, role, at);
        if (role === INPUT && isOptional(old) && !isOptional(member)) yield `${at} is now required`;
        if (checker.isReadonlySymbol(member) && !checker.isReadonlySymbol(old)) yield `${at} is now readonly`;
      }
    }
    for (const member of role === INPUT ? publicMembers(now) : []) {
      if (!isOptional(member) && !this.#find(was, member)) yield `${path}.${nameOf(member)} is now required`;
    }
    for (const kind of ['getCallSignatures', 'getConstructSignatures']) {
      for (const old of was[kind]()) {
        const tries = now[kind]().map((signature) => [...this.#signature(old, signature, role, path)]);
        if (tries.every((breaks) => breaks.length > 0)) yield* tries[0] ?? [`${path} can no longer be called`];
      }
    }
  }

  *#signature(was, now, role, path) {
    const { checker } = this;
    const [olds, news] = [was.getParameters(), now.getParameters()];
    const isNeeded = (parameter) => {
      const node = parameter?.declarations[0].resolve();
      return node && !node.questionToken && !node.dotDotDotToken;
    };
    for (let index = 0; index < Math.max(olds.length, news.length); index++) {
      const [old, parameter] = [olds[index], news[index]];
      const at = `${path}(${(old ?? parameter).name})`;
      if (role === OUTPUT && isNeeded(parameter) && !isNeeded(old)) yield `${at} is now required`;
      else if (!parameter) yield `${at} is gone`;
      else if (old)
        yield* this.#compare(...[old, parameter].map((each) => checker.getTypeOfSymbol(each)), reverse(role), at);
    }
    yield* this.#compare(was.getReturnType(), now.getReturnType(), role, `${path}()`);
  }
}

/** One line for each break of the report in `file`, by the built package at `root`. */
export function brokenTypes(file, root) {
  const entries = new Map(entryFiles(root));
  return withProject([file, ...entries.values()], (project) => {
    const { checker, program } = project;
    const errors = program.getSemanticDiagnostics(file).map(({ text }) => `the report does not compile: ${text}`);
    const pairs = checker.getExportsOfModule(checker.getSymbolOfSourceFile(file)).flatMap((entry) => {
      const current = entries.has(entry.name)
        ? exportsOf(project, checker.getSymbolOfSourceFile(entries.get(entry.name)))
        : [];
      return exportsOf(project, entry).map((was) => [was, current.find(({ name }) => name === was.name), was.name]);
    });
    const comparison = new Comparison(checker);
    for (const [was, now] of pairs) {
      const [old, type] = [was, now].map((each) => each && checker.getDeclaredTypeOfSymbol(each.symbol));
      if (type?.isClassOrInterface() && isClass(old)) comparison.classes.set(old, type);
    }
    return [...errors, ...new Set(pairs.flatMap((pair) => [...comparison.exported(...pair)]))];
  });
}
