// Shows an ad to each visitor that is named, and clicks it: java AdClient.java visitor-1 visitor-2
import module java.net.http;

final String service = System.getenv().getOrDefault("BANDIT_URL", "http://localhost:8000");
final long decideTimeoutMs = Long.parseLong(System.getenv().getOrDefault("BANDIT_TIMEOUT_MS", "50"));
final HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

record Ad(String impressionId, String arm, String impression) {}

String post(String path, String body, long timeoutMs) throws IOException, InterruptedException {
    var request = HttpRequest.newBuilder(URI.create(service + path))
            .header("Authorization", "Bearer " + System.getenv("BANDIT_KEY"))
            .timeout(Duration.ofMillis(timeoutMs))
            .POST(HttpRequest.BodyPublishers.ofString(body));
    var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
    if (response.statusCode() >= 300) throw new IOException(response.statusCode() + " " + response.body());
    return response.body();
}

// Always gives an ad: the service's decision, or else the fallback.
Ad choose(String experiment, Map<String, Double> bids, String placement, String unit) throws InterruptedException {
    var shared = "\"experiment\": %s, \"placement\": %s, \"unit\": %s"
            .formatted(quote(experiment), quote(placement), quote(unit));
    var arms = new StringJoiner(", ", "[", "]");
    var values = new StringJoiner(", ", "{", "}");
    bids.forEach((arm, bid) -> {
        arms.add(quote(arm));
        values.add(quote(arm) + ": " + bid);
    });
    try {
        var request = "{%s, \"arms\": %s, \"values\": %s}".formatted(shared, arms, values);
        var answer = post("/v1/decide", request, decideTimeoutMs);
        var id = field(answer, "impression_id");
        return new Ad(id, field(answer, "arm"), answer.substring(answer.indexOf('[') + 1, answer.lastIndexOf(']')));
    } catch (IOException error) {
        System.err.println("/v1/decide: " + error);
        var id = UUID.randomUUID().toString();
        return new Ad(id, "house-ad", "{%s, \"impression_id\": \"%s\", \"arm\": \"house-ad\"}".formatted(shared, id));
    }
}

// Sending an event again is safe: it counts once.
void report(String path, String event) throws InterruptedException {
    for (var attempt = 0; attempt < 3; attempt++) {
        Thread.sleep(Duration.ofSeconds(attempt));
        try {
            post(path, event, 10_000);
            return;
        } catch (IOException error) {
            System.err.println(path + ": " + error);
        }
    }
}

void main(String[] visitors) throws InterruptedException {
    for (var visitor : visitors) {
        var bids = Map.of("ad-17", 0.1, "ad-23", 0.4); // the ads that your targeting left
        var ad = choose("article-footer", bids, "sports", visitor);
        IO.println(ad.arm());
        report("/v1/impressions", ad.impression()); // when it is shown
        report("/v1/clicks", "{\"impression_id\": " + quote(ad.impressionId()) + "}"); // when it is clicked
    }
}

// The JDK has no JSON API. Use your own library in place of these two: `field` reads only text without escapes.
String quote(String text) {
    return Pattern.compile("[\"\\\\\\p{Cntrl}]").matcher(text)
            .replaceAll(match -> "\\\\u%04x".formatted((int) match.group().charAt(0)))
            .transform(escaped -> '"' + escaped + '"');
}

String field(String json, String name) throws IOException {
    var match = Pattern.compile(quote(name) + ":\\s*\"([^\"]*)\"").matcher(json);
    if (!match.find()) throw new IOException("no " + name + " in " + json);
    return match.group(1);
}
