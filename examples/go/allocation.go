package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
)

// Allocation is the part of a published allocation that decisions need. See docs/allocations.md.
type Allocation struct {
	Split
	Format     int
	Experiment string
	Arms       []Arm
	AutoArms   bool `json:"auto_arms"`
	Floor      float64
	Holdout    *struct {
		Arm   string
		Share float64
	}
	SegmentBy []string `json:"segment_by"`
	Segments  map[string]Split
}

// Split holds equally likely rankings, best first, as indices into Arms.
type Split struct{ Rankings [][]int }

// Arm times are epoch milliseconds.
type Arm struct {
	Name       string
	Payload    json.RawMessage
	MinShare   float64 `json:"min_share"`
	Paused     bool
	Start, End *int64
}

// Parse refuses a format that it does not know.
func Parse(data []byte) (*Allocation, error) {
	var allocation Allocation
	if err := json.Unmarshal(data, &allocation); err != nil {
		return nil, err
	}
	if allocation.Format != 1 {
		return nil, fmt.Errorf("the allocation has format %d, and this program reads 1", allocation.Format)
	}
	return &allocation, nil
}

func (arm Arm) isLive(now int64) bool {
	return !arm.Paused && (arm.Start == nil || *arm.Start <= now) && (arm.End == nil || now < *arm.End)
}

func (a *Allocation) arm(name string) (Arm, bool) {
	if index := slices.IndexFunc(a.Arms, func(arm Arm) bool { return arm.Name == name }); index >= 0 {
		return a.Arms[index], true
	}
	return Arm{Name: name}, false
}

func (a *Allocation) usable(requested []string, now int64) (names []string) {
	if requested == nil {
		for _, arm := range a.Arms {
			requested = append(requested, arm.Name)
		}
	}
	for _, name := range requested {
		if arm, known := a.arm(name); (known || a.AutoArms) && arm.isLive(now) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

var escaper = strings.NewReplacer(`\`, `\\`, `,`, `\,`)

func (a *Allocation) segmentOf(context map[string]string) string {
	var parts []string
	for _, field := range a.SegmentBy {
		value := []rune(context[field])
		parts = append(parts, field+"="+escaper.Replace(string(value[:min(len(value), 256)])))
	}
	return strings.Join(parts, ", ")
}

func (a *Allocation) unitFraction(unit string) float64 {
	hash := sha256.Sum256([]byte(a.Experiment + "\x00" + unit))
	return float64(binary.BigEndian.Uint64(hash[:])>>16) / (1 << 48)
}

// digest lets learning compare the arm that is shown with its rival, which is empty if there is none.
func digest(rival string, odds float64, eligible int, holdoutEligible, held bool) string {
	flags := 0
	if holdoutEligible {
		flags |= 1
	}
	if held {
		flags |= 2
	}
	scaled := int16(math.RoundToEven(1024 * min(max(odds, -30), 30)))
	return fmt.Sprintf("r%08x%04x%04x%02x00000000", crc32.ChecksumIEEE([]byte(rival)), uint16(scaled), eligible, flags)
}
