package restore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"
)

// progress is how far restore records has come in one topic. The topic itself says how many records
// are written: this saves reading the archive from the start, and holds the translated offsets.
type progress struct {
	// Run names the latest run. An earlier one stops when it sees that.
	Run string `json:"run"`
	// Done says that every record is written, and the relaxed settings are put back.
	Done bool `json:"done"`
	// Relaxed has the earlier override of each setting that was changed to admit the records, or nil for none.
	Relaxed    map[string]*string  `json:"relaxed,omitempty"`
	Partitions []partitionProgress `json:"partitions"`
}

// checkpoint says that the records below the archived offset Next are written, and how many they are.
type checkpoint struct {
	// Next follows the last written record. It equals Records if no offset has changed.
	Next    int64 `json:"next"`
	Records int64 `json:"records"`
}

type partitionProgress struct {
	checkpoint
	// Complete says that the plan has no record from Next on.
	Complete bool `json:"complete,omitempty"`
	// Translated has, for each saved group offset below Next, how many restored records come before it.
	Translated map[int64]int64 `json:"translated,omitempty"`
}

// translate returns the new offset for a saved one, once the partition is complete.
func (p partitionProgress) translate(saved int64) int64 {
	if offset, ok := p.Translated[saved]; ok {
		return offset
	}
	return p.Records
}

// decodeProgress takes nil for a restore that has not begun.
func decodeProgress(stored json.RawMessage, plan *Plan) (progress, error) {
	var p progress
	if stored == nil {
		return progress{Partitions: make([]partitionProgress, len(plan.Partitions))}, nil
	}
	if err := json.Unmarshal(stored, &p); err != nil {
		return p, topicErrorf("the stored progress of the restore cannot be read: %w", err)
	}
	if len(p.Partitions) != len(plan.Partitions) {
		return p, topicErrorf("the stored progress of the restore has %d partitions, and its plan %d", len(p.Partitions), len(plan.Partitions))
	}
	return p, nil
}

// savedOffsets returns the distinct offsets of the saved groups in a partition, from that one on, in order.
func (p *Plan) savedOffsets(partition int32, from int64) []int64 {
	var offsets []int64
	for _, group := range p.saved().Groups {
		if saved, ok := group[partition]; ok && max(saved.Offset, 0) >= from {
			offsets = append(offsets, saved.Offset)
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

// journal is a topic's progress during a run. It is safe for concurrent use.
type journal struct {
	plans   Plans
	plan    *Plan
	topicID string

	saving sync.Mutex // keeps an older state from being stored after a newer one
	mu     sync.Mutex
	state  progress
	// confirmed is when this run last knew that it was the latest.
	confirmed time.Time
}

// claim loads the stored progress and, unless that is done, makes this the latest run.
func (j *journal) claim(ctx context.Context) error {
	run := rand.Text()
	j.confirmed = time.Now()
	return cannotStore(j.plans.Archive.UpdateRestoreProgress(ctx, j.topicID, func(stored json.RawMessage) (_ json.RawMessage, err error) {
		j.state, err = decodeProgress(stored, j.plan)
		if err != nil || j.state.Done {
			return stored, err
		}
		j.state.Run = run
		return json.Marshal(j.state)
	}))
}

// save stores the progress. It fails if a later run has claimed the topic.
func (j *journal) save(ctx context.Context) error {
	j.saving.Lock()
	defer j.saving.Unlock()
	j.mu.Lock()
	data, err := json.Marshal(j.state)
	run, began := j.state.Run, time.Now()
	j.mu.Unlock()
	if err != nil {
		return err
	}
	err = j.plans.Archive.UpdateRestoreProgress(ctx, j.topicID, func(stored json.RawMessage) (json.RawMessage, error) {
		latest, err := decodeProgress(stored, j.plan)
		if err == nil && stored != nil && latest.Run != run {
			err = topicErrorf("a later run of restore records has taken over topic %q, and goes on from where this one stops", j.plan.Name)
		}
		return data, err
	})
	switch {
	case err == nil:
		j.with(func(*progress) { j.confirmed = began })
	case !concernsOneTopic(err):
		return fmt.Errorf("saving the progress of topic %q: %w", j.plan.Name, err)
	}
	return err
}

// confirm fails if a later run has claimed the topic. It asks the store only if the
// regular saves have fallen behind, as in a process that was suspended.
func (j *journal) confirm(ctx context.Context) error {
	var age time.Duration
	j.with(func(*progress) { age = time.Since(j.confirmed) })
	if age < 2*saveInterval {
		return nil
	}
	return j.save(ctx)
}

// with calls use on the progress, which it may change.
func (j *journal) with(use func(*progress)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	use(&j.state)
}

// partition returns a partition's checkpoint, and whether it is complete.
func (j *journal) partition(n int32) (at checkpoint, complete bool) {
	j.with(func(p *progress) { at, complete = p.Partitions[n].checkpoint, p.Partitions[n].Complete })
	return at, complete
}

func (j *journal) setPartition(n int32, at checkpoint, complete bool) {
	j.with(func(p *progress) { p.Partitions[n].checkpoint, p.Partitions[n].Complete = at, complete })
}

// setTranslation may be ahead of the checkpoint, since it follows from the plan alone.
func (j *journal) setTranslation(n int32, saved, offset int64) {
	j.with(func(p *progress) {
		if p.Partitions[n].Translated == nil {
			p.Partitions[n].Translated = map[int64]int64{}
		}
		p.Partitions[n].Translated[saved] = offset
	})
}
