package main

import (
	cryptorand "crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
)

// Request mirrors POST /v1/decide. Nil Arms means every live arm; Now is in epoch milliseconds.
type Request struct {
	Arms      []string
	Context   map[string]string
	Unit      string
	Placement string
	Slots     int
	Now       int64
}

// Decision is also the impression to send to Kafka once the ad is shown.
type Decision struct {
	ImpressionID   string            `json:"impression_id"`
	Experiment     string            `json:"experiment"`
	Arm            string            `json:"arm"`
	Propensity     float64           `json:"propensity"`
	Position       int               `json:"position"`
	Payload        json.RawMessage   `json:"payload"`
	Holdout        bool              `json:"holdout"`
	EligibleDigest string            `json:"eligible_digest"`
	Placement      string            `json:"placement,omitempty"`
	Context        map[string]string `json:"context,omitempty"`
	Unit           string            `json:"unit,omitempty"`
}

// way is a share of traffic that follows a ranking, with one arm moved to the top unless pinned is empty.
type way struct {
	pinned string
	share  float64
}

// lottery depends only on the usable arms and the segment, so a busy server should cache it by those.
type lottery struct {
	arms     []string
	rankings [][]string
	holdout  way
	ways     []way
	floor    float64
}

func (a *Allocation) lottery(request Request) (lottery, error) {
	l := lottery{arms: a.usable(request.Arms, request.Now)}
	if len(l.arms) == 0 {
		return l, errors.New("no eligible arm can be served")
	}
	if a.Holdout != nil && slices.Contains(l.arms, a.Holdout.Arm) {
		l.holdout = way{a.Holdout.Arm, a.Holdout.Share}
	}
	rest, floor := 1-l.holdout.share, a.Floor
	var unranked []string
	for _, name := range l.arms {
		if arm, known := a.arm(name); !known {
			unranked, floor = append(unranked, name), 1
		} else if arm.MinShare > 0 {
			l.ways = append(l.ways, way{name, arm.MinShare})
			rest = max(0, rest-arm.MinShare)
		}
	}
	l.floor = min(floor, rest)
	l.ways = append(l.ways, way{"", rest - l.floor})

	split, found := a.Segments[a.segmentOf(request.Context)]
	if !found {
		split = a.Split
	}
	for _, indices := range split.Rankings {
		var ranking []string
		for _, index := range indices {
			if name := a.Arms[index].Name; slices.Contains(l.arms, name) {
				ranking = append(ranking, name)
			}
		}
		l.rankings = append(l.rankings, append(ranking, unranked...))
	}
	return l, nil
}

func (w way) order(ranking []string) []string {
	if w.pinned == "" {
		return ranking
	}
	at := slices.Index(ranking, w.pinned)
	return slices.Concat([]string{w.pinned}, ranking[:at], ranking[at+1:])
}

// chances gives each arm's propensity in one position.
func (l lottery) chances(position int) map[string]float64 {
	chances := map[string]float64{}
	for _, arm := range l.arms {
		chances[arm] = l.floor / float64(len(l.arms))
	}
	for _, w := range append([]way{l.holdout}, l.ways...) {
		for _, ranking := range l.rankings {
			chances[w.order(ranking)[position]] += w.share / float64(len(l.rankings))
		}
	}
	return chances
}

// rival draws another arm by its chance of the same position, and gives the log odds for the digest.
func (l lottery) rival(shown string, chances map[string]float64) (rival string, odds float64) {
	lot := rand.Float64() * (1 - chances[shown])
	for _, arm := range l.arms {
		if arm != shown && chances[arm] > 0 && lot >= 0 && chances[shown] < 1 {
			rival, odds, lot = arm, math.Log((1-chances[shown])/(1-chances[arm])), lot-chances[arm]
		}
	}
	return rival, odds
}

func (l lottery) draw(held bool) []string {
	ranking := l.rankings[rand.IntN(len(l.rankings))]
	if held {
		return l.holdout.order(ranking)
	}
	lot := rand.Float64() * (1 - l.holdout.share)
	for _, w := range l.ways {
		if lot -= w.share; lot < 0 {
			return w.order(ranking)
		}
	}
	shuffled := slices.Clone(l.arms)
	rand.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	return shuffled
}

// Decide returns one slate, with fewer slots than asked for if fewer arms can be served.
func (a *Allocation) Decide(request Request) ([]Decision, error) {
	l, err := a.lottery(request)
	if err != nil {
		return nil, err
	}
	fraction := rand.Float64()
	if request.Unit != "" {
		fraction = a.unitFraction(request.Unit)
	}
	held := fraction < l.holdout.share
	context := map[string]string{}
	for _, field := range a.SegmentBy {
		if value, given := request.Context[field]; given {
			context[field] = value
		}
	}
	var decisions []Decision
	for position, name := range l.draw(held)[:min(max(request.Slots, 1), len(l.arms))] {
		arm, _ := a.arm(name)
		id := make([]byte, 16)
		if _, err := cryptorand.Read(id); err != nil {
			return nil, err
		}
		chances := l.chances(position)
		rival, odds := l.rival(name, chances)
		decisions = append(decisions, Decision{
			hex.EncodeToString(id), a.Experiment, name, min(chances[name], 1), position, arm.Payload, held && position == 0,
			digest(rival, odds, len(l.arms), l.holdout.share > 0, held), request.Placement, context, request.Unit,
		})
	}
	return decisions, nil
}
