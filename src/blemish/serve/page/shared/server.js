// Talking to the server, and noticing when it stops answering.

const POLL_MS = 600;
const SILENCE_MS = 2200;
const PATIENCE_MS = 20_000;

/** Return the reply. An error has the `status` of a refusal, or none if there was no answer. */
export async function request(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.ok) return reply;
  const { detail, error } = await reply.json().catch(() => ({}));
  const message = detail?.[0]?.msg ?? detail ?? error ?? reply.statusText;
  throw Object.assign(new Error(message), { status: reply.status });
}

export async function ask(path, options) {
  return (await request(path, { signal: AbortSignal.timeout(PATIENCE_MS), ...options })).json();
}

/** Return a query string of the values that are not empty. */
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

/**
 * Call `refresh` again and again, and `onSignal(true)` each time that it succeeds.
 * `onSignal(false, error)` follows a failure, or a silence: a frozen server fails no request.
 */
export async function poll(refresh, onSignal) {
  const watch = () => setTimeout(() => onSignal(false), SILENCE_MS);
  for (let watchdog = watch(); ; await new Promise((resume) => setTimeout(resume, POLL_MS))) {
    try {
      await refresh();
      clearTimeout(watchdog);
      watchdog = watch();
      onSignal(true);
    } catch (error) {
      clearTimeout(watchdog);
      onSignal(false, error);
    }
  }
}
