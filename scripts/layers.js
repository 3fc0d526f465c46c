// What each layer of src/ may import, beside its own files. `npm run lint` checks it.
// A file belongs to the last row that matches it. `*` is a family, and each family is a layer of its own.
const NIC = ['model/', 'os/', 'wire/', 'transport/', 'links/', 'nic/'];
const LIBRARY = [...NIC, 'providers/', 'verbs/', 'net/'];
const DRIVER_CHOICE = '{open,direct,default-driver}.ts';
const CLI_HELPERS = 'cli/{options,output}.ts';

export const LAYERS = {
  'model/': [],
  'os/': [],
  'wire/': ['model/'],
  'transport/': ['model/', 'wire/'],
  'links/': ['model/', 'os/', 'wire/'],
  'nic/': NIC,
  'providers/': NIC,
  'verbs/': ['model/', 'os/'],
  'net/': ['model/', 'verbs/'],
  'report/': ['model/', 'wire/'],
  // It may start the daemon's entry point as a process, but not import it.
  'host/': [...NIC, 'start daemon.ts'],
  'adapters/*/': [...NIC, 'host/', 'providers/', 'verbs/', CLI_HELPERS],
  'adapters/index.ts': ['host/', 'adapters/*/'],
  'daemon.ts': [...NIC, 'host/', 'adapters/index.ts'],
  [DRIVER_CHOICE]: [...LIBRARY, 'adapters/*/'],
  '{index,connect}.ts': [...LIBRARY, DRIVER_CHOICE],
  'testing/': [...LIBRARY, DRIVER_CHOICE, 'start cli/main.ts'],
  'cli/': [
    ...LIBRARY,
    'host/',
    'report/',
    'testing/',
    '{index,connect}.ts',
    DRIVER_CHOICE,
    CLI_HELPERS,
    'start cli/main.ts',
  ],
  [CLI_HELPERS]: ['model/', 'os/'],
  'cli/main.ts': ['model/', 'host/', 'cli/', CLI_HELPERS, 'adapters/index.ts', 'adapters/*/'],
};

/** Only these may compute the path of a file: of what was built from C, and of the scripts that a report embeds. */
export const COMPUTED_PATHS = ['os/addon.ts', 'report/page.ts'];
