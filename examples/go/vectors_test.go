package main

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
)

func TestVectors(t *testing.T) {
	data, err := os.ReadFile("../../docs/allocation-vectors.json")
	check(err)
	var vectors struct {
		Allocations map[string]json.RawMessage
		Cases       []struct {
			Name, Allocation, Segment string
			Request                   Request
			Digests                   []map[string][]string
			InHoldout                 *bool `json:"in_holdout"`
			Propensities              []map[string]float64
		}
	}
	check(json.Unmarshal(data, &vectors))
	if len(vectors.Cases) == 0 {
		t.Fatal("no cases")
	}
	for _, c := range vectors.Cases {
		t.Run(c.Name, func(t *testing.T) {
			allocation, err := Parse(vectors.Allocations[c.Allocation])
			check(err)
			if segment := allocation.segmentOf(c.Request.Context); segment != c.Segment {
				t.Errorf("segment %q, want %q", segment, c.Segment)
			}
			const draws = 5000
			shares := map[int]map[string]float64{0: {}, 1: {}, 2: {}}
			for range draws {
				decisions, _ := allocation.Decide(c.Request)
				if len(decisions) != len(c.Propensities) {
					t.Fatalf("%d decisions, want %d", len(decisions), len(c.Propensities))
				}
				for _, d := range decisions {
					shares[d.Position][d.Arm] += 1.0 / draws
					want, isUsable := c.Propensities[d.Position][d.Arm]
					wrongHoldout := c.InHoldout != nil && d.Holdout != (*c.InHoldout && d.Position == 0)
					if !isUsable || math.Abs(d.Propensity-want) > 1e-9 || !slices.Contains(c.Digests[d.Position][d.Arm], d.EligibleDigest) || wrongHoldout {
						t.Fatalf("got %+v", d)
					}
				}
			}
			for position, propensities := range c.Propensities {
				for arm, want := range propensities {
					// Propensities are over all units, so one unit's draws do not follow them.
					if got := shares[position][arm]; c.Request.Unit == "" && math.Abs(got-want) > 0.04 {
						t.Errorf("%s at %d: drawn %.3f of the time, want %.3f", arm, position, got, want)
					}
				}
			}
		})
	}
}
