// Shows an ad to each visitor that is named, and clicks it: go run ad_client.go visitor-1 visitor-2
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"
	"uuid"
)

type object = map[string]any

var (
	service = cmp.Or(os.Getenv("BANDIT_URL"), "http://localhost:8000")
	// By default Go keeps only two idle connections to a host.
	client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
)

func post(path string, body object, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, "POST", service+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("BANDIT_KEY"))
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		return nil, fmt.Errorf("%d %s", response.StatusCode, answer)
	}
	return answer, err
}

// choose always gives an ad: the service's decision, or else the fallback.
func choose(experiment string, bids map[string]float64, placement, unit string, timeout time.Duration) object {
	body, err := post("/v1/decide", object{
		"experiment": experiment, "arms": slices.Collect(maps.Keys(bids)), "values": bids,
		"placement": placement, "unit": unit,
	}, timeout)
	var answer struct {
		Decisions []object `json:"decisions"` // a struct would drop the fields that it does not name
	}
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err == nil && len(answer.Decisions) > 0 {
		return answer.Decisions[0]
	}
	log.Printf("/v1/decide: %v", err)
	return object{
		"impression_id": uuid.New(), "experiment": experiment, "arm": "house-ad",
		"placement": placement, "unit": unit,
	}
}

// report may send an event again, which is safe: it counts once.
func report(path string, event object) {
	for attempt := range time.Duration(3) {
		time.Sleep(attempt * time.Second)
		_, err := post(path, event, 10*time.Second)
		if err == nil {
			return
		}
		log.Printf("%s: %v", path, err)
	}
}

func main() {
	timeout, err := time.ParseDuration(cmp.Or(os.Getenv("BANDIT_TIMEOUT_MS"), "50") + "ms")
	if err != nil {
		log.Fatal(err)
	}
	for _, visitor := range os.Args[1:] {
		bids := map[string]float64{"ad-17": 0.1, "ad-23": 0.4} // the ads that your targeting left
		ad := choose("article-footer", bids, "sports", visitor, timeout)
		fmt.Println(ad["arm"])
		report("/v1/impressions", ad)                                      // when it is shown
		report("/v1/clicks", object{"impression_id": ad["impression_id"]}) // when it is clicked
	}
}
