/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export {
  type Devices,
  type Fixture,
  type FixtureOptions,
  type OpenPair,
  openFixture,
  openPair,
  type PairOptions,
} from './fixture.js';
export type { Host } from './hosts/host.js';
export type { Program, ProgramOptions, ProgramResult } from './hosts/program.js';
export {
  type Cluster,
  type StartClusterOptions,
  type StartedNic,
  type StartNicOptions,
  startCluster,
  startNic,
} from './hosts/start.js';
export type { Pair, SettingsOfType } from './pair.js';
export { checkBytes, checkPattern, fillPattern, type Memory } from './patterns.js';
export type { Expected, Side } from './side.js';
export { type SimulatedOptions, Simulator } from './simulator.js';
export { Skip, skippable } from './skip.js';
