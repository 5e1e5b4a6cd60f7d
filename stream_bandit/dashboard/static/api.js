// Requests to the service, with the managing key where one is needed.

const KEY = "stream-bandit-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);

/** Throws an Error with a `status`, which is 0 if the service did not answer. */
export async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  let response, body;
  try {
    response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(15000) });
    body = await response.json();
  } catch {
    const problem = response ? `The service answered ${response.status}.` : "The service is not answering.";
    throw Object.assign(new Error(problem), { status: response?.status ?? 0 });
  }
  if (!response.ok) throw Object.assign(new Error(body.detail), { status: response.status });
  return body;
}

export function setPaused(experiment, arm, paused) {
  const path = `v1/experiments/${encodeURIComponent(experiment)}/arms/${encodeURIComponent(arm)}`;
  return request(path, { method: "PATCH", body: JSON.stringify({ paused }) });
}
