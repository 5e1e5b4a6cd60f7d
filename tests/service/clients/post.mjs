const [url, whole] = process.argv.slice(2);
const chunked = new Blob([whole]).stream();
for (const body of [whole, chunked, whole]) {
  const response = await fetch(url, { method: "POST", body, duplex: "half" });
  console.log(await response.text());
}
