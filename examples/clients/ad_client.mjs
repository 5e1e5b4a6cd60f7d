// Shows an ad to each visitor that is named, and clicks it: node ad_client.mjs visitor-1 visitor-2
import { setTimeout as sleep } from "node:timers/promises";

const { BANDIT_URL = "http://localhost:8000", BANDIT_KEY, BANDIT_TIMEOUT_MS = 50 } = process.env;

async function post(path, body, timeoutMs) {
  const response = await fetch(BANDIT_URL + path, {
    method: "POST",
    headers: { Authorization: `Bearer ${BANDIT_KEY}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${response.status} ${text}`);
  return text;
}

// Always gives an ad: the service's decision, or else the fallback.
async function choose(experiment, bids, placement, unit) {
  try {
    const request = { experiment, arms: Object.keys(bids), values: bids, placement, unit };
    return JSON.parse(await post("/v1/decide", request, Number(BANDIT_TIMEOUT_MS))).decisions[0];
  } catch (error) {
    console.error(`/v1/decide: ${error.message}`);
    return { impression_id: crypto.randomUUID(), experiment, arm: "house-ad", placement, unit };
  }
}

// Sending an event again is safe: it counts once.
async function report(path, event) {
  for (let attempt = 0; attempt < 3; attempt++) {
    await sleep(attempt * 1000);
    try {
      return await post(path, event, 10_000);
    } catch (error) {
      console.error(`${path}: ${error.message}`);
    }
  }
}

for (const visitor of process.argv.slice(2)) {
  const bids = { "ad-17": 0.1, "ad-23": 0.4 }; // the ads that your targeting left
  const ad = await choose("article-footer", bids, "sports", visitor);
  console.log(ad.arm);
  await report("/v1/impressions", ad); // when it is shown
  await report("/v1/clicks", { impression_id: ad.impression_id }); // when it is clicked
}
