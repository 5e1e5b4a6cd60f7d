// Requests to the service, with the viewer's key where one is needed.

const KEY = "stream-bandit-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Throws an Error with a `status`, which is 0 if the service did not answer. */
async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  let response, body;
  try {
    response = await fetch(`dashboard/${path}`, { ...options, headers, signal: AbortSignal.timeout(15000) });
    body = await response.json();
  } catch {
    const problem = response ? `The service answered ${response.status}.` : "The service is not answering.";
    throw Object.assign(new Error(problem), { status: response?.status ?? 0 });
  }
  if (!response.ok) throw Object.assign(new Error(body.detail), { status: response.status });
  return body;
}

export const read = (what, query = {}) => request(`${what}?${new URLSearchParams(query)}`);

/** `change` is one of the requests in editing.py. */
export const send = (change) => request("change", { method: "POST", body: JSON.stringify(change) });

/** The request may or may not have been carried out. */
export const isOutage = (error) => error.status === 0 || error.status >= 500;

export async function downloadCsv(name, byDay) {
  // Without the byte order mark, Excel garbles names that are not ASCII.
  const file = new Blob(["\ufeff", await read("csv", { name, by_day: byDay })], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: `${(name.match(/[\p{L}\p{N}]+/gu) ?? ["experiment"]).join("-").slice(0, 100)}-${byDay ? "days" : "results"}.csv`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
