package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// Data is the replicas that one run of restore data fills. Nothing is written before Write.
type Data struct {
	Replicas []*Replica
	Plans    []*Plan
	// Unplanned are the partitions that are not filled, as their topic has no plan.
	Unplanned []string
	// Skipped are the chosen topics that are not restored. Write and Check may add some.
	Skipped []Skipped
	unsaved []localPlan
}

// skipOn skips the topic if err concerns it alone, and otherwise returns err, which may be nil.
func (d *Data) skipOn(err error, topic string) error {
	if !concernsOneTopic(err) {
		return err
	}
	d.Skipped = append(d.Skipped, skip(topic, err))
	d.Replicas = slices.DeleteFunc(d.Replicas, func(r *Replica) bool { return r.Plan.Name == topic })
	d.Plans = slices.DeleteFunc(d.Plans, func(p *Plan) bool { return p.Name == topic })
	return nil
}

func (d *Data) skips(topic string) bool {
	return slices.ContainsFunc(d.Skipped, func(s Skipped) bool { return s.Topic == topic })
}

// Bytes is about how much is left to write.
func (d *Data) Bytes() (total int64) {
	for _, r := range d.Replicas {
		if !r.Complete {
			total += r.Part.Bytes
		}
	}
	return total
}

// Warnings says, a line each, how the restored topics will differ from the originals.
func (d *Data) Warnings() []string {
	lines := append([]string{}, noSnapshotWarning(d.Plans)...)
	for _, p := range d.Plans {
		lines = append(lines, p.warnings()...)
	}
	if len(d.Unplanned) > 0 {
		lines = append(lines, "not filled, as restore topics has not planned them: "+human.SomeOf(d.Unplanned))
	}
	return lines
}

// Outcome says how the step went.
func (d *Data) Outcome() Outcome { return newOutcome(d.Plans, d.Skipped) }

// Write fills the replicas. It skips a topic whose batches cannot be read, and stops
// at any other error. progress is given bytes, and its calls do not overlap.
func (d *Data) Write(ctx context.Context, archive *tier.Archive, parallel int, progress func(done, total int64)) error {
	for _, plan := range d.unsaved {
		if err := plan.save(); err != nil {
			return err
		}
	}
	return d.eachReplica(ctx, archive, parallel, progress, (*Replica).install)
}

// Check is Write without the writing: it reads the same batches, and skips the same topics.
func (d *Data) Check(ctx context.Context, archive *tier.Archive, parallel int, progress func(done, total int64)) error {
	return d.eachReplica(ctx, archive, parallel, progress, (*Replica).check)
}

// eachReplica starts no more replicas of a topic once one has failed. A replica's
// progress adds up to its planned size, which counts whole extents and no added markers.
func (d *Data) eachReplica(ctx context.Context, archive *tier.Archive, parallel int, progress func(done, total int64), do func(*Replica, context.Context, *tier.Archive, func(int)) error) error {
	var mu sync.Mutex // guards d and done
	done, total := int64(0), d.Bytes()
	advance := func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		done += bytes
		progress(done, total)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallel)
	for _, r := range slices.Clone(d.Replicas) {
		g.Go(func() error {
			mu.Lock()
			skipped := d.skips(r.Plan.Name)
			mu.Unlock()
			if skipped {
				return nil
			}
			left := r.Part.Bytes
			err := do(r, ctx, archive, func(bytes int) {
				step := min(left, int64(bytes))
				advance(step)
				left -= step
			})
			if err == nil && !r.Complete {
				advance(left)
			}
			mu.Lock()
			defer mu.Unlock()
			if d.skips(r.Plan.Name) {
				return nil
			}
			return d.skipOn(err, r.Plan.Name)
		})
	}
	return g.Wait()
}

func inspect(dir, topic string, partition int32) (engine.InstallSite, error) {
	site, err := engine.InspectInstall(dir, topic, partition)
	if errors.Is(err, engine.ErrLocked) {
		err = fmt.Errorf("%w: stop the broker or program that has it open, and run this again", err)
	}
	return site, err
}

func (d *Data) add(r *Replica, site engine.InstallSite, advice string) error {
	r.Complete, r.leftover = site.Label == r.label(), site.Leftover
	if site.Used && !r.Complete {
		return topicErrorf("%s holds records, or once did: %s", r.Path(), advice)
	}
	if site.TopicID != "" && site.TopicID != r.TopicID {
		return topicErrorf("%s belongs to another topic of that name, with id %s: %s", r.Path(), site.TopicID, advice)
	}
	d.Replicas = append(d.Replicas, r)
	return nil
}
