/** One listener for the end of the process, however many have something to do then. */

type Action = (status: number) => void;

const actions = new Set<Action>();

function runAll(status: number): void {
  for (const action of actions) action(status);
}

/** Returns the function that takes the action back. */
export function atExit(action: Action): () => void {
  if (actions.add(action).size === 1) process.on('exit', runAll);
  return () => {
    if (actions.delete(action) && actions.size === 0) process.off('exit', runAll);
  };
}
