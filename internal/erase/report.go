// Package erase words what an erase has done, and what it could not reach.
package erase

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/recordkeys"
	"github.com/tierlog/tierlog/tier"
)

// Report is the output of erase --json.
type Report struct {
	DryRun     bool        `json:"dryRun"`
	Partitions []Partition `json:"partitions"`
	// NotFound says where each key was given that no record had.
	NotFound []string `json:"notFound"`

	keys int
}

// Partition is one partition's outcome.
type Partition struct {
	tier.ErasedPartition
	Error string `json:"error,omitempty"`
}

// NewReport describes what an erase of keys has done.
func NewReport(done tier.EraseReport, keys *recordkeys.Keys, dryRun bool) *Report {
	r := &Report{DryRun: dryRun, Partitions: []Partition{}, NotFound: []string{}, keys: len(keys.Bytes)}
	for _, p := range done.Partitions {
		r.Partitions = append(r.Partitions, Partition{ErasedPartition: p})
		if p.Err != nil {
			r.Partitions[len(r.Partitions)-1].Error = p.Err.Error()
		}
	}
	for _, i := range done.NotFound {
		r.NotFound = append(r.NotFound, keys.Origin(i))
	}
	return r
}

// Warnings says what the erase could not reach, and returns the exit status for that.
func (r *Report) Warnings() (warnings []error, status exit.Status) {
	add := func(s exit.Status, format string, args ...any) {
		warnings, status = append(warnings, fmt.Errorf(format, args...)), max(status, s)
	}
	for _, p := range r.Partitions {
		if p.Err != nil {
			add(max(exit.Partial, exit.StatusOf(p.Err)), "%s is not finished: %w", p.PartitionID, p.Err)
		}
		if len(p.Gaps) > 0 {
			add(exit.Partial, "%s: gap %s was not searched: erase again if a replica fills it", p.PartitionID, human.Ranges(p.Gaps))
		}
		for _, key := range p.DeletedKept {
			add(exit.Done, "%s, which a repair kept, %s whole: it has one of the keys, or damage that may hide one", key, r.tense("was deleted", "would be deleted"))
		}
	}
	if slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.Versioned }) {
		add(exit.Partial, "the bucket is versioned, so it keeps the old objects as noncurrent versions: delete those, or let a lifecycle rule expire them; "+
			"a version under an object lock stays until the lock ends")
	}
	if len(r.NotFound) > 0 && !slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.Err != nil }) {
		which := fmt.Sprintf("%d of the %d keys", len(r.NotFound), r.keys)
		if r.keys == 1 {
			which = "the key"
		}
		add(exit.Done, "no archived record has %s (%s): keys match byte for byte, so check the spelling and --key-encoding, unless an earlier erase removed the records",
			which, human.SomeOf(r.NotFound))
	}
	add(exit.Done, "not reached: the brokers' own copies, and the records from each partition's SEARCHED TO on, which may be archived later; erase again once they are")
	return warnings, status
}

func (r *Report) tense(done, dryRun string) string {
	if r.DryRun {
		return dryRun
	}
	return done
}

// Text has a row for each partition, and the totals.
func (r *Report) Text() string {
	var rows [][]string
	var sum tier.ErasedPartition
	severalIDs := slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.TopicID != r.Partitions[0].TopicID })
	for _, p := range r.Partitions {
		row := []string{p.Topic, "", strconv.Itoa(int(p.Partition)), humanize.Comma(p.Records), humanize.Comma(p.Extents), strconv.FormatInt(p.End, 10), ""}
		if severalIDs {
			row[1] = p.TopicID
		}
		if p.Err != nil {
			row[6] = "not finished"
		} else if p.Unnamed > 0 {
			row[6] = "also from " + human.Count(p.Unnamed, "unnamed object")
		}
		rows = append(rows, row)
		sum.Records, sum.Extents, sum.BytesRead = sum.Records+p.Records, sum.Extents+p.Extents, sum.BytesRead+p.BytesRead
	}
	return human.Table([]string{"TOPIC", "TOPIC ID", "PARTITION", "RECORDS", "EXTENTS", "SEARCHED TO", "NOTES"}, rows) +
		fmt.Sprintf("%s %s from %s, after reading %s.\n", r.tense("Erased", "Would erase"), human.Count(sum.Records, "record"), human.Count(sum.Extents, "extent"), human.Size(sum.BytesRead))
}
