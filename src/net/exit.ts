/** Shares one `exit` listener among all actions that must run when the process ends. */

type Action = (status: number) => void;

const actions = new Set<Action>();

function runAll(status: number): void {
  for (const action of actions) action(status);
}

/** Returns the function that removes the action. */
export function atExit(action: Action): () => void {
  if (actions.add(action).size === 1) process.on('exit', runAll);
  return () => {
    if (actions.delete(action) && actions.size === 0) process.off('exit', runAll);
  };
}
