const KEEPALIVE_INTERVAL_MS = 10_000;

export const sleep = (ms: number) => new Promise<undefined>((resolve) => setTimeout(resolve, ms));

/** Thunderbird suspends a background page after 30 seconds with no API call, even during a task. */
export function startKeepalive(): () => void {
  const timer = setInterval(() => messenger.runtime.getPlatformInfo(), KEEPALIVE_INTERVAL_MS);
  return () => clearInterval(timer);
}

export async function runWithKeepalive<T>(task: () => Promise<T>): Promise<T> {
  const stopKeepalive = startKeepalive();
  try {
    return await task();
  } finally {
    stopKeepalive();
  }
}
