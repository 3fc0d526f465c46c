// The MPI libraries, and how to build for each.
import { execFileSync } from 'node:child_process';
import { condaFolder } from '../../scripts/test-tools.js';

const debianFlags = () =>
  ['compile', 'link'].flatMap((step) =>
    execFileSync('mpicc', [`--showme:${step}`], { encoding: 'utf8' })
      .trim()
      .split(/\s+/),
  );

function fromConda(name, hostsFlag) {
  const folder = condaFolder(name);
  const flags = () => [`-I${folder}/include`, `-L${folder}/lib`, `-Wl,-rpath,${folder}/lib`, '-lmpi'];
  return { mpirun: `${folder}/bin/mpirun`, hostsFlag, flags };
}

export const LIBRARIES = {
  "Debian's Open MPI": { mpirun: '/usr/bin/mpirun.openmpi', hostsFlag: '--host', flags: debianFlags },
  "conda-forge's Open MPI": fromConda('openmpi', '--host'),
  "conda-forge's MPICH": fromConda('mpich', '-hosts'),
};
