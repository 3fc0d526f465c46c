/** Programs that the shim cannot get into. `native/shim/exec.c` finds the same among a run's later children. */
import { readlinkSync, realpathSync, statSync } from 'node:fs';
import { containsAny, findProgram, hasCapabilities, readExecutable } from '../../os/executable.js';
import { Obstacle } from '../shim-protocol.js';

const SET_USER_ID = 0o4000;
const SET_GROUP_ID = 0o2000;

/** A static program holds all its code, so it has the paths of the device if it uses one. */
const DEVICE_PATHS = '/infiniband';
/** Any other may also link to a library that uses the device, or start a program that does. */
const MAY_LEAD_TO_DEVICE = 'libibverbs librdmacm libfabric libucp libmpi execv execl posix_spawn'.split(' ');

function changesIdentity(path: string): boolean {
  const { mode, uid, gid } = statSync(path);
  return (
    ((mode & SET_USER_ID) !== 0 && uid !== process.getuid?.()) ||
    ((mode & SET_GROUP_ID) !== 0 && gid !== process.getgid?.())
  );
}

export function obstacleIn(path: string): Obstacle {
  const [file, node] = [path, process.execPath].map(readExecutable);
  if (file.kind !== 'elf') return Obstacle.None;
  if (node.kind === 'elf' && file.machine !== node.machine) return Obstacle.OtherMachine;
  if (file.loader === undefined) return Obstacle.Static;
  if (file.loader.includes('musl')) return Obstacle.Musl;
  const isPrivileged = changesIdentity(path) || (process.getuid?.() !== 0 && hasCapabilities(path));
  return isPrivileged ? Obstacle.Privileged : Obstacle.None;
}

/** The cause follows the program's name. */
export function describeObstacle(path: string, obstacle: Obstacle): [cause: string, mend: string] {
  switch (obstacle) {
    case Obstacle.Static:
      return [
        'is statically linked, so the shim cannot be preloaded into it',
        'link it dynamically; if it only starts other programs, check those instead',
      ];
    case Obstacle.OtherMachine:
      return ['is for another processor or word size than the shim', `build it for ${process.arch}`];
    case Obstacle.Musl:
      return ['uses musl, and the shim needs glibc', 'build it with glibc'];
    case Obstacle.ShimUnreadable:
      return [
        'is started by a user, or in a file system, from where the shim cannot be read',
        'start a `verbwire run` there, or give this one a TMPDIR that is readable there',
      ];
    default:
      if (hasCapabilities(path)) {
        return [
          'has file capabilities, so the loader ignores LD_PRELOAD',
          'run a copy of it; verbwire needs no capability, not even for raw packets',
        ];
      }
      return statSync(path).mode & (SET_USER_ID | SET_GROUP_ID)
        ? [
            'is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD',
            'run a copy without that bit; put sudo before verbwire, not after it',
          ]
        : ['starts with real and effective ids that differ, so the loader ignores LD_PRELOAD', 'change both'];
  }
}

function mayWantDevice(path: string, obstacle: Obstacle): boolean {
  try {
    return containsAny(path, [DEVICE_PATHS, ...(obstacle === Obstacle.Static ? [] : MAY_LEAD_TO_DEVICE)]);
  } catch {
    return true;
  }
}

/** Says once of each program of a run that it has no device, unless it has no use for one. */
export class ObstacleWarnings {
  private readonly hasWarned = new Map<string, boolean>();

  constructor(private readonly warn: (text: string) => void) {}

  consider(path: string, obstacle: Obstacle, mentionsDevice: boolean): void {
    const name = nameOf(path);
    if (this.hasWarned.get(name) || (this.hasWarned.has(name) && !mentionsDevice)) return;
    const matters = mentionsDevice || mayWantDevice(path, obstacle);
    this.hasWarned.set(name, matters);
    if (matters) this.warn(`${name} has no RDMA device: it ${describeObstacle(path, obstacle).join('; ')}`);
  }

  considerCommand([name, ...words]: readonly string[]): void {
    const path = findProgram(name);
    const obstacle = path ? obstacleInReadable(path) : Obstacle.None;
    const mentionsDevice = words.some((word) => word.includes(DEVICE_PATHS));
    if (path && obstacle !== Obstacle.None) this.consider(path, obstacle, mentionsDevice);
  }
}

/** Some systems let users execute sudo but not read it. */
function obstacleInReadable(path: string): Obstacle {
  try {
    return obstacleIn(path);
  } catch {
    return changesIdentity(path) ? Obstacle.Privileged : Obstacle.None;
  }
}

/** A descriptor's file may be deleted, or lie in another mount namespace. */
const nameOf = (path: string): string => (path.startsWith('/proc/self/fd/') ? readlinkSync(path) : realpathSync(path));
