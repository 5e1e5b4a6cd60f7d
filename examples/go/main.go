// Decides from an allocation on standard input, among the arms named as arguments:
//
//	redis-cli --raw GET 'bandit:{bandit}:allocation:home-banner' | go run . green red
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"time"
)

func main() {
	data, err := io.ReadAll(os.Stdin)
	check(err)
	allocation, err := Parse(data)
	check(err)
	request := Request{Now: time.Now().UnixMilli()}
	request.Arms = append(request.Arms, os.Args[1:]...)
	decisions, err := allocation.Decide(request)
	check(err)
	check(json.NewEncoder(os.Stdout).Encode(decisions[0]))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
